metatrace_room(tensor USES symbolic)
