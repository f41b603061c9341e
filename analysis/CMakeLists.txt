metatrace_room(analysis EXCEPT sweep USES graph PRIVATE range-v3::range-v3)

# Apart, since its threads bring in CUDA.
metatrace_room(sweep SOURCES sweep/*.cpp USES analysis parallel)
