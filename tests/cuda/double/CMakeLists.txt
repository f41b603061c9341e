# The double has the driver's name, so in a process that has loaded it, the room's own `dlopen` finds it.
add_library(cuda_double SHARED double.cpp streams.cpp ipc.cpp)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_libraries(cuda_double PUBLIC CUDA::toolkit)
# RPATH, unlike RUNPATH, wins over a real driver in LD_LIBRARY_PATH.
target_link_options(cuda_double INTERFACE LINKER:--disable-new-dtags)
