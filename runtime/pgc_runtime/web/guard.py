"""Which requests are let in, and which pages may show ours in a frame."""

from ipaddress import IPv4Address, IPv6Address
from urllib.parse import urlsplit

from starlette.requests import Request

from pgc_runtime.config.schema import SiteConfig
from pgc_runtime.web.access import is_token

LOOPBACK_NAMES = ("localhost", "::1", "127.0.0.1")
USUAL_PORTS = {"http": ":80", "https": ":443"}


def base_path(config: SiteConfig) -> str:
    """Return the path under which a proxy shows the site, such as "/pgc", or else ""."""
    return urlsplit(config.public_url or "").path.rstrip("/")


def frame_ancestors(config: SiteConfig) -> str:
    return " ".join(map(_origin, config.frame_origins)) or "'none'"


def refusal(
    request: Request, is_page: bool, token: str, bound: IPv4Address | IPv6Address, site: SiteConfig
) -> str:
    """Say why a request is turned away: it lacks the token, or another site made it.

    No X-Forwarded header counts, as anyone can send one. The site file names the proxy's address.
    """
    headers, public = request.headers, site.public_url or ""
    # A form or a link of another site can hold a query, but can set no header.
    offered = [headers.get("Authorization", "").partition(" ")[2]]
    if request.method in ("GET", "HEAD"):
        query = request.scope["query_string"].decode("latin-1")
        offered.append(f"&{query}".partition("&token=")[2])
    if not any(is_token(x.encode("latin-1"), token) for x in offered):
        return "the token is missing or wrong; use the one that pgc printed or pgc address shows"
    # Any web page can point its own name at loopback.
    host, own_names = headers.get("Host", ""), (*LOOPBACK_NAMES, urlsplit(public).hostname)
    name = host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host
    if bound.is_loopback and name.strip("[]").lower() not in (*own_names, str(bound)):
        return "that host name is not known; use localhost, or set public_url in the site file"
    # Browsers send Sec-Fetch-Site only to loopback and over HTTPS.
    asker, origin = headers.get("Sec-Fetch-Site"), headers.get("Origin", f"//{host}")
    is_own_origin = origin.partition("//")[2] == host or (public and origin == _origin(public))
    is_own = asker in ("same-origin", "none") if asker else is_own_origin
    # A browser does not say whose frame it is, but holds it to the policy's frame-ancestors.
    places = ("document", "iframe") if site.frame_origins else ("document",)
    if is_own or (is_page and headers.get("Sec-Fetch-Dest") in places):
        return ""
    return "another site's page may not ask; to show this in a frame, set frame_origins"


def _origin(url: str) -> str:
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc.removesuffix(USUAL_PORTS[parts.scheme])}"
