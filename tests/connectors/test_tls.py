import datetime
import ipaddress
import ssl

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kernlet import ConfigurationError, Kernel, ServiceError
from kernlet.connectors import OpenAIChat
from tests.support.chats import asking

VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@pytest.fixture(autouse=True)
def _no_bundle(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def certificate(tmp_path):
    """A file with a self-signed certificate for the loopback address, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path = tmp_path / "server.pem"
    path.write_bytes(
        signed.public_bytes(pem) + key.private_bytes(pem, form, serialization.NoEncryption())
    )
    return path


@pytest.fixture
async def url(certificate):
    async def answer(request):
        response = web.json_response({"choices": [{"message": {"content": "secure"}}]})
        response.force_close()
        return response

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    app = web.Application()
    app.router.add_post("/chat/completions", answer)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    yield f"https://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


@pytest.mark.parametrize("variable", VARIABLES)
async def test_a_server_is_trusted_only_through_the_bundle(url, certificate, monkeypatch, variable):
    with pytest.raises(ServiceError, match="certificate") as caught:
        await Kernel(OpenAIChat("m", base_url=url)).chat(asking())
    assert type(caught.value) is ServiceError  # not an outage, so it is not tried again
    monkeypatch.setenv(variable, str(certificate))
    assert (await Kernel(OpenAIChat("m", base_url=url)).chat(asking())).text == "secure"


async def test_a_bundle_that_is_missing(url, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(ConfigurationError, match="CA bundle"):
        OpenAIChat("m", base_url=url)
