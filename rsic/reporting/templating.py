"""The Jinja environment of the HTML pages."""

import base64
import hashlib

import jinja2
from markupsafe import Markup


def environment_with(script_file: str) -> jinja2.Environment:
    """Templates get the script and its hash, so that a page's security policy allows this script alone."""
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    script = loader.get_source(environment, script_file)[0]
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"script": Markup(script), "script_hash": script_hash}
    return environment
