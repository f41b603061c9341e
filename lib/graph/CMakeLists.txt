metatrace_room(graph USES ops PRIVATE $<BUILD_INTERFACE:range-v3::range-v3>)
