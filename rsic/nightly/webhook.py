"""Posting a verdict to a webhook. The URL is a secret, so it comes from the environment and is never printed."""

import html
import logging
import os
import ssl
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from rsic.errors import InputError, Note

VARIABLE = "RSIC_WEBHOOK"
TIMEOUT_SECONDS = 10
RETRY = Retry(
    total=4,
    allowed_methods=["POST"],  # an alert that comes twice is better than none
    status_forcelist=[429, *range(500, 600)],
    backoff_factor=2,
    retry_after_max=30,
    raise_on_status=False,
)


def check_address() -> None:
    if (address := os.environ.get(VARIABLE, "").strip()) and not address.lower().startswith(("https://", "http://")):
        raise InputError(f"{VARIABLE} must begin with https:// or http://. Correct it, or unset it.")


def post(verdict: dict[str, Any], note: Note) -> None:
    """Use the format of Slack's incoming webhooks. `text` is escaped, as Slack reads < and > as mentions and links."""
    if not (address := os.environ.get(VARIABLE, "").strip()):
        return
    headline = f"rsic nightly {verdict['name']}: {verdict['verdict']}"
    text = html.escape("\n".join([headline, *verdict["reasons"], *verdict.get("notes", ())]), quote=False)
    body = {"text": text, **verdict}
    authorities = ssl.get_default_verify_paths().cafile or True  # the system's CAs may include a company's own
    level = (logger := logging.getLogger("urllib3")).level
    logger.setLevel(logging.CRITICAL)  # or it would log the URL for each request and each retry
    try:
        with requests.Session() as session:
            for scheme in ("https://", "http://"):
                session.mount(scheme, HTTPAdapter(max_retries=RETRY))
            session.post(address, json=body, timeout=TIMEOUT_SECONDS, verify=authorities).raise_for_status()
    except (OSError, ValueError) as error:  # its message contains the URL
        cause = getattr(getattr(error, "response", None), "status_code", type(error).__name__)
        note(f"the verdict could not be posted to the webhook ({cause}). Check {VARIABLE}.")
    finally:
        logger.setLevel(level)
