"""How the planner trades memory for time, and how much effort it spends on the choice."""

# With no budget, the plan has the smallest arena whose estimated time is within this share of the
# fastest plan's. Rematerialisation that costs a noticed time must save as large a share of the
# unstreamed peak.
TIME_ALLOWANCE = 0.08
# The same for a plan that rematerialises, whose estimated time runs a few points high.
REMATERIALISING_ALLOWANCE = 0.135
# With no budget, no more than this share of extra arithmetic is searched for. It is above the
# allowance because recomputed tensors stay in the cache.
MOST_DEFAULT_EXTRA_WORK = 0.17
# A saving under this share of memory is not worth a more complex or a slower plan.
LEAST_SAVING = 0.03
# The cost model cannot tell times apart that differ by less than this share. Were every such
# difference charged, gpt_neox_batch2 would need 22% more.
NOTICED_TIME = 0.015
# A plan that is 1% faster is preferred if its arena is larger by less than this many percent. The
# last kilobytes take the shortest bands, whose time is underestimated: 28% of an open PointNet's.
BARGAIN_ARENA = 0.1
# About what Python, NumPy and this package hold before any model. Larger weights are judged as a
# share of the whole process, so a small network never gives up time for a few kilobytes.
PROCESS_BYTES = 100 * 2**20

# Estimated arenas are rough, so this many near rivals are built, or searched, to find the best.
RIVALS_TRIED = 4
# Where each try takes a lowering of the whole graph on every compile, only this many are made.
LOWERINGS_TRIED = 2
# If built plans exceed their estimates by more than this factor, the search is run again. At 1.03,
# levit needs 2.5% more.
ACCEPTED_UNDERESTIMATE = 1.02
# An estimate can be this many times too high, so such a plan is still built to see if it fits.
WORST_OVERESTIMATE = 1.4

# A schedule found for one input is reused, with no search, for inputs in this range of its size.
REUSED_FOR_SIZES = (0.25, 1.3)
# This many schedules are remembered. Each takes a few kilobytes.
SCHEDULES_KEPT = 16
# The explorer keeps its trial plans, for the next toggle, up to this many ops: about 80 MiB.
MOST_OPS_IN_KEPT_PLANS = 10_000
# Each later stage is planned during a run. What follows this many runs in NumPy instead.
MOST_LATER_STAGES = 32
