"""Points out standalone pods that a rollout would replace one by one."""

from gangop.planning.spec.parsed_spec import ParsedSpec


def remark(parsed: ParsedSpec | None) -> str | None:
    """An image can read its rank with no sign of that in the template, so only its user knows."""
    if parsed is None or parsed.spec.update_strategy.type == "OnDelete":
        return None
    settled = parsed.model_cliques | parsed.exempt
    cliques = parsed.spec.template.standalone_cliques
    loose = {c.name: c.spec.replicas for c in cliques if c.spec.replicas and c.name not in settled}
    if sum(loose.values()) < 2:
        return None
    return (
        f"The pods of {', '.join(loose)} roll one by one, so old and new ones run side by side. If "
        "they are one model, refer to GANGOP_RANK, GANGOP_WORLD_SIZE or GANGOP_LEADER_ADDRESS in "
        "each podSpec, or set onMemberLoss: RestartGang."
    )
