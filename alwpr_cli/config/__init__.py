"""The config schema and its YAML loader. Importing this package loads no numerical library."""

from alwpr_cli.config.loading import load_config, parse_config
from alwpr_cli.config.schema import Config

__all__ = ["Config", "load_config", "parse_config"]
