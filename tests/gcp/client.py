"""Google's own Python client, pointed at a sandbox. It shares no code with the driver."""

import time

import httplib2
from google.oauth2.credentials import Credentials
from google_auth_httplib2 import AuthorizedHttp
from googleapiclient.discovery import build_from_document

from tests.gcp.discovery import document


class OperationFailed(Exception):
    pass


class Google:
    def __init__(self, url, project="sandbox", before_listing=lambda: None):
        self.project, self._before_listing = project, before_listing
        self._http = httplib2.Http(proxy_info=None)
        self._api = build_from_document(
            document(),
            http=AuthorizedHttp(Credentials("sandbox"), self._http),
            client_options={"api_endpoint": f"{url}/compute/v1/"},
        )
        self._collections = {}

    def close(self):
        self._http.close()

    def start(self, method, **arguments):
        """Calls a method such as `instances.get`, and returns its reply."""
        collection, verb = method.split(".")
        if collection not in self._collections:
            self._collections[collection] = getattr(self._api, collection)()
        call = getattr(self._collections[collection], verb)
        return call(**{"project": self.project, **arguments}).execute()

    def call(self, method, **arguments):
        """As `start`, but sees an operation to its end."""
        reply = self.start(method, **arguments)
        return self.wait(reply) if reply.get("kind") == "compute#operation" else reply

    def wait(self, operation):
        scope = {k: operation[k].rpartition("/")[2] for k in ("zone", "region") if k in operation}
        method = f"{next(iter(scope), 'global')}Operations.wait"
        while operation["status"] != "DONE":
            time.sleep(0.002)
            operation = self.start(method, operation=operation["name"], **scope)
        if "error" in operation:
            raise OperationFailed(operation["error"]["errors"][0])
        return operation

    def all(self, method, **arguments):
        """Every page of a list or an aggregated list."""
        self._before_listing()
        found, token = [], None
        while True:
            page = self.start(method, pageToken=token, **arguments)
            items = page.get("items", [])
            if isinstance(items, dict):
                lists = [v for scope in items.values() for k, v in scope.items() if k != "warning"]
                items = [item for each in lists for item in each]
            found += items
            if not (token := page.get("nextPageToken")):
                return found
