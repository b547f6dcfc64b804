"""A Tuning run through seeded faults, and checked against the diaries that its trials keep on a volume."""

import json
import random
from collections import defaultdict
from dataclasses import dataclass, field

from tests.e2e.harness import Namespace, tuning

MAX_STEPS = 9
# Plain HTTP, so that the diary holds exactly what the operator acknowledged.
DIARIST = """
import fcntl, http.client, json, os, time
from urllib.parse import urlsplit

if os.environ.get("PET_NODE_RANK") == "0":  # In a gang, the other pod keeps the diary.
    raise SystemExit
url = urlsplit(os.environ["RUNGWISE_REPORT_URL"])
attempt, x = int(url.path.rpartition("/")[2]), json.loads(os.environ["RUNGWISE_PARAMS"])["x"]
diary = open(f"/diaries/{os.environ['RUNGWISE_TRIAL']}", "a", buffering=1)

def note(**entry):
    diary.write(json.dumps({"attempt": attempt, **entry}) + "\\n")

try:
    fcntl.flock(diary, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    note(overlap=True)
note(x=x)

def send(report):
    while True:
        try:
            connection = http.client.HTTPConnection(url.netloc, timeout=5)
            token = open(os.environ["RUNGWISE_TOKEN_FILE"]).read()
            connection.request("POST", url.path, json.dumps(report), {"Authorization": "Bearer " + token})
            if (reply := connection.getresponse()).status == 200:
                return json.load(reply)["action"]
        except (OSError, http.client.HTTPException):
            pass
        time.sleep(0.3)

for step in range(1, 10):
    time.sleep(0.1)
    value = round(x + 1 / step + attempt / 1000, 4)
    note(step=step, sent=value)
    action = send({"step": step, "metrics": {"loss": value}})
    note(step=step, value=value, action=action)
    if action != "continue":
        break
"""


@dataclass
class Chaos:
    ns: Namespace
    seed: int
    trials: int
    operator_kills: int
    api_restarts: int
    pod_deletions: int
    size: dict = field(default_factory=dict)
    """Fields of the spec that say how attempts run."""

    def run(self):
        """Returns what went wrong, in words."""
        ns, chance = self.ns, random.Random(self.seed)
        claim = ns.claim(mode=0o777)
        volume = {"name": "diaries", "persistentVolumeClaim": {"claimName": claim.name}}
        spec = {"maxTrials": self.trials, "parallelism": 4, "maxSteps": MAX_STEPS, "search": {"seed": self.seed}}
        mount = {"volumeMounts": [{"name": "diaries", "mountPath": "/diaries"}]}
        ns.apply(tuning("chaos", DIARIST, main=mount, pod={"volumes": [volume]}, **spec, **self.size))

        faults = [ns.cluster.kill_operator] * self.operator_kills + [ns.cluster.restart_api_server] * self.api_restarts
        faults += [lambda: self._delete_a_pod(chance)] * self.pod_deletions
        chance.shuffle(faults)
        for done, fault in enumerate(faults):
            due = 1 + done * (self.trials - 8) // len(faults)
            ns.wait(lambda due=due: len(list(claim.folder.iterdir())) >= due, timeout=180)
            fault()
        ns.wait_finished("chaos", timeout=240)
        ns.wait(lambda: not ns.pods())
        diaries = {path.name: list(map(json.loads, path.read_text().splitlines())) for path in claim.folder.iterdir()}
        return list(self._audit(diaries))

    def _delete_a_pod(self, chance):
        if pods := self.ns.pods():
            self.ns.delete("Pod", chance.choice(pods)["metadata"]["name"])

    def _audit(self, diaries):
        trials = {trial["metadata"]["name"]: trial for trial in self.ns.trials()}
        if [trial["spec"]["index"] for trial in trials.values()] != list(range(self.trials)) or set(diaries) != set(
            trials
        ):
            yield f"{len(trials)} Trials and {len(diaries)} diaries, not {self.trials} of each"
        for name in set(trials) & set(diaries):
            yield from (f"{name}: {fault}" for fault in audit_trial(trials[name], diaries[name]))


def audit_trial(trial, diary):
    status = trial["status"]
    rungs = {rung["step"]: rung for rung in status["rungs"]}
    curve = {int(step): float(value) for step, value in (pair.split(":") for pair in status.get("curve", "").split())}
    sent, answered = defaultdict(list), set()
    if status["phase"] not in ("Succeeded", "Pruned"):
        yield f"ended {status['phase']}: {status.get('message')}"
    for entry in diary:
        step, is_last_attempt = entry.get("step"), entry["attempt"] == status["attempts"]
        if "overlap" in entry:
            yield "ran twice at once"
        elif "x" in entry and entry["x"] != trial["spec"]["params"]["x"]:
            yield "ran with other parameters"
        elif "sent" in entry:
            sent[step].append(entry["sent"])
        elif "action" in entry:
            if is_last_attempt and curve.get(step) != entry["value"]:
                yield f"lost the acknowledged report at step {step}"
            if step in (1, 3) and step not in answered and rungs.get(step, {}).get("value") not in sent[step]:
                yield f"lost or replaced its value at the rung {step}"
            answered.add(step)
            goes_on = rungs[step]["passed"] if step in rungs else True
            if (entry["action"] == "continue") != goes_on or not (
                goes_on or (status["phase"] == "Pruned" and is_last_attempt)
            ):
                yield f"had the verdict at step {step} reversed"
