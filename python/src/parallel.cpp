// The threads under `metatrace.parallel_apply`, which sees to devices, modes and errors itself.

#include "gil.h"
#include "metatrace/parallel/apply.h"
#include "real_tensors.h"

namespace metatrace::python {

void bindParallel(nb::module_& module) {
  module.def("run_replicas", [](size_t count, const ItemCallback& run) {
    const std::vector<std::optional<Device>> hosts(count, Device());
    const WithoutGil released;
    auto withGil = [&](size_t replica) {
      const WithGil acquired;
      callBack(run, replica);
    };
    // On the caller, a replica would meet thread-local state that the others lack.
    parallel::throwFirst(parallel::runReplicas(hosts, withGil, parallel::Caller::Waits));
  });
}

}  // namespace metatrace::python
