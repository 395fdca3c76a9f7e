"""Puts into words what a recorder reported."""

from collections.abc import Iterator

from gputap.capture.protocol import CuptiFate, Ending, Option, SourceState
from gputap.capture.settings import Settings
from gputap.capture.target import ALLOW_UNTESTED, Target

STAYS = "CUPTI stays attached, which can leave the job a few percent slower, or more if it is bound by launches: "
FATES: dict[int, str] = {
    CuptiFate.DETACHED: "CUPTI was detached after the capture.",
    CuptiFate.DETACHING: "CUPTI will be detached after the job's next launch.",
    CuptiFate.KEPT_ASKED: STAYS + "a capture ran with --detach never.",
    CuptiFate.KEPT_GRAPHS: STAYS + "detaching kills a job that uses CUDA graphs.",
    CuptiFate.KEPT_SHARED: STAYS + "the job has a profiler of its own that may be using it.",
    CuptiFate.KEPT_VERSION: STAYS + "detaching has not been proved safe with this version of it.",
    CuptiFate.KEPT_BEHIND: STAYS + "the GPU was still running traced work.",
}


def problems(target: Target) -> Iterator[str]:
    """What is missing from the trace, and why."""
    reply = target.reply
    for what, source in ("ops were", reply.ops), ("GPU activity was", reply.gpu):
        detail = source.detail.decode(errors="replace")
        match source.state:
            case SourceState.ABSENT:
                yield f"No {what} recorded: {detail}. Try again once it runs."
            case SourceState.FAILED:
                yield f"No {what} recorded: {detail}. Run `gputap doctor {target.member.pid}`."
            case SourceState.UNTESTED:
                yield f"No {what} recorded: {detail} is not known to this gputap. {ALLOW_UNTESTED}"
            case SourceState.BUSY:
                yield f"No {what} recorded: a profiler is already in use, {detail}. Trace again when it is done."
            case SourceState.YIELDED:
                yield "GPU activity ends early: the job's own profiler started, and CUPTI was left to it. Try later."
    yield from target.problems
    uses_gpu = Option.GPU in target.options
    if dropped := target.dropped + (reply.gpu_dropped if uses_gpu else 0):
        yield f"{dropped} records were dropped, as they came faster than gputap could take them. Use a lower --level."
    if uses_gpu and reply.gpu_unfinished and reply.gpu.state == SourceState.ON:
        yield f"{reply.gpu_unfinished} GPU operations had not finished and are left out: the GPU is stuck or behind."


def notes(target: Target) -> Iterator[str]:
    reply = target.reply
    was_used = reply.gpu.state in (SourceState.ON, SourceState.YIELDED)
    if was_used and reply.ending == Ending.ASKED and reply.cupti_fate in FATES:
        yield FATES[reply.cupti_fate]


def why_empty(target: Target, settings: Settings) -> str:
    if target.options:
        return (
            "It was idle: it began no op and no GPU work in the window. It may be waiting for input, in one long "
            "op, or hung. Try a longer --duration."
        )
    if settings.level == "kernels":
        return "It uses no GPU, and --level kernels records nothing else. Leave out --level."
    if settings.level == "ops":
        return "It does not use torch, and --level ops records nothing else. Leave out --level."
    return "It does not use torch, and has no GPU context yet. Try again once it runs."
