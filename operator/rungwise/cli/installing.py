"""The command that installs the operator."""

import shutil
import subprocess
from typing import Annotated

import typer

from rungwise.cli import options


def install(
    helm_options: Annotated[
        list[str] | None,
        typer.Argument(metavar="HELM OPTIONS", help="Such as --set replicas=2 or -f values.yaml."),
    ] = None,
    image: Annotated[str | None, typer.Option(help="The operator's image, as REGISTRY/REPOSITORY:TAG.")] = None,
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="The operator's own.")] = "rungwise-system",
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Install or upgrade the operator with Helm, from the chart that this command carries."""
    from rungwise.sdk import Refused, bundled

    values = _image_values(image)
    if (helm := shutil.which("helm")) is None:
        raise Refused(f"helm is not on PATH. Install Helm 3.14 or later; the chart is in {bundled.CHART}.")
    command = [helm, "upgrade", "--install", "rungwise", str(bundled.CHART), "--namespace", namespace]
    command += ["--create-namespace", "--reset-then-reuse-values", "--wait", *values]
    command += ["--kube-context", context] if context else []
    command += ["--kubeconfig", str(kubeconfig)] if kubeconfig else []
    if subprocess.run([*command, *(helm_options or ())], check=False).returncode:
        raise Refused(f"Helm failed. If the operator never got ready, check --image: kubectl -n {namespace} get pods")


def _image_values(image: str | None) -> list[str]:
    if image is None:
        return []
    name, _, digest = image.partition("@")
    registry, _, rest = name.partition("/")
    repository, _, tag = rest.partition(":")
    if not repository or not (tag or digest) or not ({".", ":"} & set(registry) or registry == "localhost"):
        raise typer.BadParameter(f"write it as REGISTRY/REPOSITORY:TAG, got {image!r}.", param_hint="--image")
    values = {"registry": registry, "repository": repository, "digest": digest, **({"tag": tag} if tag else {})}
    return [f"--set-string=image.{key}={value}" for key, value in values.items()]
