"""The manifests in examples/, as tests apply them."""

import yaml

from tests.e2e.harness import ROOT, TRAINER


def example(name, *, constants=None, **changes):
    """An example that uses the trainer image. `constants` pins parameters; `changes` replaces fields of the spec."""
    manifest = yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text())
    spec, constants = manifest["spec"], {"seed": 0} | constants if constants else {}
    spec["template"]["spec"]["containers"][0]["image"] = TRAINER
    spec["parameters"] = [parameter for parameter in spec["parameters"] if parameter["name"] not in constants]
    spec["parameters"] += [{"name": name, "value": value} for name, value in constants.items()]
    manifest["spec"] = {key: value for key, value in (spec | changes).items() if value is not None}
    return manifest
