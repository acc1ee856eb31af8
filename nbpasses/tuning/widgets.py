"""What keeps the explorer quick to answer."""

# New objects between two runs of Python's garbage collector, while the user waits for a plan. At
# Python's 700, a third of the wait for a large graph goes into scanning objects that stay alive.
OBJECTS_PER_COLLECTION = 200_000
