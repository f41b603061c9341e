// The threads under `metatrace.parallel_apply`, which sees to devices, modes and errors itself.

#include "interruptible.h"
#include "metatrace/parallel/apply.h"
#include "real_tensors.h"

namespace metatrace::python {

/// An interruption ends the call at once, and the replicas may outlive it.
static void runPythonReplicas(size_t count, const ItemCallback& run) {
  const std::vector<std::optional<Device>> hosts(count, Device());
  for (size_t replica = 0; replica < count; ++replica) run.inc_ref();
  auto withGil = [shared = nb::handle(run)](size_t replica) {
    const WithGil acquired;
    callBack(nb::steal(shared), replica);
  };
  const Interruptible interruptible;
  const WithoutGil released;
  // On the caller, a replica would meet thread-local state that the others lack.
  parallel::throwFirst(parallel::runReplicas(hosts, withGil, parallel::Caller::Waits));
}

void bindParallel(nb::module_& module) {
  module.def("run_replicas", runPythonReplicas);
  // It holds the GIL throughout, so no thread leaves the set meanwhile.
  module.def("interrupt_threads", [](const nb::typed<nb::set, int>& threads) {
    for (const nb::handle thread : threads)
      PyThreadState_SetAsyncExc(nb::cast<uint64_t>(thread), PyExc_KeyboardInterrupt);
  });
}

}  // namespace metatrace::python
