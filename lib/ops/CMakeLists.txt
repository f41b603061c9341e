metatrace_room(ops USES tensor PRIVATE range-v3::range-v3)
