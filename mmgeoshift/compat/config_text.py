"""Serialise a config so that its strings survive a round trip.

mmengine substitutes ``{{ ... }}`` in a config's text before parsing it, inside strings too. A
file or class name could therefore expand an environment variable or terminate its string.
"""

from mmengine.config import Config


def dump_config(cfg: Config) -> str:
    """Return the Python source of a config, with ``{{`` escaped.

    Args:
        cfg: The config to serialise.
    """
    return cfg.pretty_text.replace('{{', '{\\x7b')
