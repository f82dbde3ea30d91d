"""A joint that the planner cannot see through asks for everything."""

from headrace.plan.demand import Demand, Stops
from headrace.sql.relations import Unseen


def through_unseen(step: Unseen, demand: Demand, stops: Stops) -> list[Demand]:
    stops.stop_all(demand, step.reason)
    return [Demand() for _ in step.reads]
