metatrace_room(analysis USES graph parallel)
