import math


def ishigami(x1: float, x2: float, x3: float) -> dict[str, float]:
    """Returns its outputs by name. Each may be a number or an array."""
    return {"y": math.sin(x1) + 7 * math.sin(x2) ** 2 + 0.1 * x3**4 * math.sin(x1)}
