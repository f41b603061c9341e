metatrace_room(ops USES tensor PRIVATE $<BUILD_INTERFACE:range-v3::range-v3>)
