metatrace_room(analysis EXCEPT sweep USES graph)

# Apart, since its threads bring in CUDA.
metatrace_room(sweep SOURCES sweep/*.cpp USES analysis parallel)
