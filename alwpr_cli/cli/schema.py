"""`uqrun schema`"""

import json


def schema() -> None:
    """Print the JSON Schema of the config, for editors."""
    from alwpr_cli.config import Config

    print(json.dumps(Config.model_json_schema(), indent=1))
