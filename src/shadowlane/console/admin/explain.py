"""Says where a user's or a thread's next turn would go, and why, without changing anything."""

from shadowlane.console.admin.context import Admin, Answer, Call, Endpoint, Query
from shadowlane.core.config.problems import no_such
from shadowlane.core.control import ExperimentRun
from shadowlane.core.errors import NotFound, UserError
from shadowlane.core.ids import clean_id
from shadowlane.core.records import Pin
from shadowlane.core.sampling import point
from shadowlane.core.sql import inspection
from shadowlane.gateway import assignment
from shadowlane.gateway.routing import after_retirements, has_expired


class Question(Query):
    agent: str | None = None
    user: str | None = None
    thread: str | None = None


async def explain(call: Call) -> Answer:
    question, admin = call.parse(Question), call.admin
    agents = admin.snapshot.config.agents
    if question.agent is None and len(agents) > 1:
        raise UserError(f"agent: say which one: {', '.join(agents)}")
    agent, user, thread = (
        question.agent or next(iter(agents)),
        clean_id(question.user),
        clean_id(question.thread),
    )
    if agent not in agents:
        raise NotFound(f"agent: {no_such('agent', agent, agents)}")
    if not (user or thread):
        raise UserError("user: give a user, a thread or both")
    active = admin.snapshot.active_experiments[agent]
    chances = [await _chance(admin, name, active, user, thread) for name in active]
    answer: Answer = {"agent": agent, "user": user, "thread": thread, "pinned": False, "experiments": chances}
    if thread and (pin := await admin.router.find(agent, thread)):
        return answer | _pinned(admin, pin, call.now)
    if joined := next((chance for chance in chances if chance["enters"]), None):
        version = active[joined["experiment"]].spec.arms[joined["arm"]].version
        reason = f"A new thread goes to {version}, as arm `{joined['arm']}` of `{joined['experiment']}`."
        return answer | {
            "version": version,
            "experiment": joined["experiment"],
            "arm": joined["arm"],
            "reason": reason,
        }
    baseline = admin.snapshot.baselines[agent]
    reason = f"A new thread goes to the baseline, {baseline}, outside every experiment."
    return answer | {"version": baseline, "experiment": None, "arm": None, "reason": reason}


def _pinned(admin: Admin, stored: Pin, now: float) -> Answer:
    baseline = admin.snapshot.baselines[stored.agent]
    if has_expired(stored, now):
        reason = f"Its pin expired after 30 idle days, so it goes to the baseline, {baseline}."
        return {"version": baseline, "experiment": None, "arm": None, "reason": reason}
    pin = after_retirements(admin.snapshot, stored, now)
    reason = {
        "experiment": f"It is pinned to {pin.version}, as arm `{pin.arm}` of `{pin.experiment}`.",
        "qa": f"It is pinned to {pin.version} by a QA override.",
        "no_id": f"It is pinned to {pin.version}, since its first request lacked the id that the experiment needs.",
        "moved": f"Its first version left service, so it has moved to {pin.version}.",
        "ended": f"It was pinned to {pin.version}, which left service; its next turn gets 410.",
    }.get(pin.routing, f"It is pinned to {pin.version}; it began outside every experiment.")
    version = None if pin.routing == "ended" else pin.version
    found = {"version": version, "experiment": pin.experiment, "arm": pin.arm, "reason": reason}
    return found | {"pinned": True, "pinned_at": pin.created_at, "shadows": pin.shadows.split()}


async def _chance(
    admin: Admin, name: str, active: dict[str, ExperimentRun], user: str | None, thread: str | None
) -> Answer:
    run = active[name]
    unit = user if run.spec.unit == "user" else thread
    if unit is None:
        return {
            "experiment": name,
            "enters": False,
            "reason": f"it splits by {run.spec.unit}, and none was given",
        }
    claim, targeting = assignment.claim(active, unit), admin.snapshot.config.experiments[name].targeting
    points = {purpose: point(run.spec.agent, name, purpose, unit) for purpose in ("enrol", "arm")}
    if claim is None or claim.experiment != name:
        enters, reason = False, "the unit lies outside its share of the agent's layer"
    elif await admin.runtime.memory.exposures.get((name, unit)):
        enters, reason = True, "the unit has been exposed, and keeps its arm"
    elif not assignment.takes_new_units(run):
        enters, reason = False, "it takes no new units"
    else:
        enters = assignment.within_exposure(name, run, unit)
        below = "below" if enters else "not below"
        reason = f"the unit's point {points['enrol']:.4f} is {below} the exposure {run.exposure:g}"
        reason += f"; its request must also satisfy `{targeting}`" if enters and targeting else ""
    points["layer"] = assignment.layer_point(run.spec.agent, unit)
    arm = assignment.arm_of(name, run.spec, unit)
    return {"experiment": name, "enters": enters, "reason": reason, "arm": arm, "points": points}


async def turn(call: Call) -> Answer:
    await call.admin.flush()
    if found := await call.admin.query(inspection.find_turn, call.path["id"]):
        return found
    raise NotFound("there is no such turn; a turn is stored when it ends")


ENDPOINTS = (Endpoint("GET /api/explain", explain), Endpoint("GET /api/turns/{id}", turn))
