"""Entry point for distributed launchers, which start a module."""

from . import app

app(prog_name='mmgeoshift')
