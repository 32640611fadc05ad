"""spark."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import print_json
from crushstore.cli.console.remote import opened
from crushstore.errors import CrushstoreError
from crushstore.host.config import WEBHDFS_TOKEN_PATH
from crushstore.host.durable import write_durably
from crushstore.host.folder import find

_OAUTH = "spark.hadoop.dfs.webhdfs.oauth2"
# Java reads no certificate from a store without a password. The store holds nothing secret.
_STORE_PASSWORD = "changeit"


async def spark(
    *,
    user: Annotated[str | None, Parameter(help="Whose key Spark uses. Default: the admin's.")] = None,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Print the settings with which stock Spark reads and writes buckets, through WebHDFS. They hold a secret key.

    Example: `(umask 077; crushstore spark > spark.conf); spark-submit --properties-file spark.conf job.py`
    """
    folder = find(directory)
    config = folder.config()
    if not config.gateway:
        raise CrushstoreError(f"this host has no gateway.\nStop it, then run: {folder.up_command} --gateway")
    async with opened(directory) as namespace:
        holder = await (namespace.users.admin() if user is None else namespace.users.by_name(user))
    if holder is None:
        raise CrushstoreError(f"there is no user {user!r}.\nTo list them, run: crushstore user list")
    url = config.webhdfs_url.replace("https:", "swebhdfs:").replace("http:", "webhdfs:")
    settings = {
        "spark.crushstore.url": url,
        f"{_OAUTH}.enabled": "true",
        f"{_OAUTH}.access.token.provider": "org.apache.hadoop.hdfs.web.oauth2.ConfCredentialBasedAccessTokenProvider",
        f"{_OAUTH}.refresh.url": config.webhdfs_url + WEBHDFS_TOKEN_PATH,
        f"{_OAUTH}.client.id": holder.access_key,
        f"{_OAUTH}.credential": holder.secret_key,
        # Spark's own pattern, and the secret key's setting, which its UI and event logs would otherwise show.
        "spark.redaction.regex": "(?i)secret|password|token|access[.]?key|credential",
    }
    # Hadoop puts a path into the request line in the JVM's encoding.
    options = "-Dfile.encoding=UTF-8"
    if authority := folder.client_authority():
        options += f' "-Djavax.net.ssl.trustStore={_trust_store(authority)}"'
        options += f" -Djavax.net.ssl.trustStorePassword={_STORE_PASSWORD}"
    settings |= {f"spark.{side}.defaultJavaOptions": options for side in ("driver", "executor")}
    if json:
        print_json(settings)
        return
    print(f"# A path is {url}/BUCKET/KEY")
    for name, value in settings.items():
        print(name, value.replace("\\", "\\\\"))


def _trust_store(authority: Path) -> Path:
    """The cluster's authority, in the form that Java reads."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

    certificate = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(authority.read_bytes()), b"crushstore")
    path = authority.with_suffix(".p12")
    write_durably(
        path, pkcs12.serialize_java_truststore([certificate], BestAvailableEncryption(_STORE_PASSWORD.encode()))
    )
    return path
