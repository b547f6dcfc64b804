# A merge patch for Argo CD's ConfigMap:
#   kubectl --namespace argocd patch configmap argocd-cm --type merge --patch-file argocd-health.yaml
data:
  resource.customizations.health.rungwise.dev_Tuning: |
    local status = obj.status
    if status == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "The operator has not seen this spec yet"}
    end
    local by_phase = {Succeeded = "Healthy", Failed = "Degraded", Suspended = "Suspended"}
    local health = by_phase[status.phase] or "Progressing"

    -- Waiting for capacity, or for trials to pause, is a normal part of a run. Any other block needs a person.
    local waiting = {
      NoGPU = true, QuotaExceeded = true, Unschedulable = true, SchedulingGated = true, PodTerminating = true,
      SlowStart = true, ClaimPending = true, GangIncomplete = true, Installing = true, Suspended = true,
    }
    for _, condition in ipairs(status.conditions or {}) do
      local blocked = condition.type == "Progressing" and condition.status == "False"
      if health == "Progressing" and blocked and not waiting[condition.reason] then
        health = "Degraded"
      end
    end
    return {status = health, message = status.message or status.phase}
