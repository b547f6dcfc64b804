"""The objects that users apply and read. The CRDs and the reference page are generated from these models."""

GROUP = "rungwise.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
TUNING_LABEL = f"{GROUP}/tuning"
TRIAL_LABEL = f"{GROUP}/trial"
TOKEN_AUDIENCE = GROUP
RESTORED_ANNOTATION = f"{GROUP}/restored-from"
IMPORTED_ANNOTATION = f"{GROUP}/imported"
ORIGIN_ANNOTATION = f"{GROUP}/has-results"
