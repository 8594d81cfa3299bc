"""Scraping, as Prometheus would."""

import socket

import requests
from prometheus_client.parser import text_string_to_metric_families


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(address, path):
    with requests.Session() as session:
        session.trust_env = False
        try:
            return session.get(f"http://{address}{path}", timeout=10)
        except requests.ConnectionError as error:
            raise AssertionError(error) from error


def scrape(address, name, **labels):
    """The values of one metric's samples that have those labels."""
    families = text_string_to_metric_families(get(address, "/metrics").text)
    return [
        s.value for family in families for s in family.samples if s.name == name and s.labels.items() >= labels.items()
    ]
