"""The child processes that execute solver calls, and outlive a killed driver."""
