"""The variables that make Weights & Biases and MLflow group a Tuning's runs, and name each after its trial."""

import json
from collections.abc import Set

from rungwise.api.spec import TuningSpec
from rungwise.pods import template


def variables(spec: TuningSpec, tuning: str, trial: str, inherited: Set[str]) -> dict[str, str]:
    container = template.training_container(template.pod_spec(spec), spec.container)
    given = {variable.get("name") for variable in container.get("env") or ()} | inherited
    # No MLFLOW_EXPERIMENT_NAME: MLflow crashes if that disagrees with the script, or was deleted.
    ours = {
        "WANDB_RUN_GROUP": tuning,
        "WANDB_NAME": trial,
        "MLFLOW_RUN_CONTEXT": json.dumps({"mlflow.runName": trial, "rungwise.tuning": tuning}),
    }
    unset = {name: value for name, value in ours.items() if name not in given}
    # What envFrom holds cannot be seen from here, and env would override it. The client fills in what is missing.
    return {"RUNGWISE_DEFAULTS": json.dumps(unset)} if container.get("envFrom") else unset
