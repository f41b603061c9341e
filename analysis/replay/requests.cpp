#include "replay/requests.h"

#include "memory/later_steps.h"
#include "metatrace/support/interruption.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/Hashing.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace::analysis {
namespace {

/// Few programs take more than three to settle.
constexpr int kMostSteps = 12;

/// Equal for allocators that will act alike.
size_t layoutOf(const CachingAllocator& allocator) {
  llvm::hash_code hash(0);
  for (const CachingAllocator::Segment& segment : allocator.segments())
    for (const CachingAllocator::Block& block : segment.blocks)
      hash = llvm::hash_combine(hash, segment.stream, block.address - segment.address, block.bytes, block.state);
  return hash;
}

Request freeing(uint32_t buffer) { return {.kind = Request::Kind::Free, .buffer = buffer}; }

}  // namespace

Requests::Requests(const Graph& graph, const Liveness& liveness, Device device, Runs runs) : graph_(graph) {
  llvm::DenseMap<const detail::Node*, uint32_t> formulas;
  auto indexOf = [&](SymInt size) -> uint32_t {
    const uint32_t index =
        size.isInline() ? sizes_.size() : formulas.try_emplace(size.node(), sizes_.size()).first->second;
    if (index == sizes_.size()) sizes_.push_back(size);
    return index;
  };
  indexOf(0);
  auto notice = liveness.notices.begin();
  auto addNoticesUntil = [&](uint32_t step) {
    for (; notice != liveness.notices.end() && notice->step <= step; ++notice) {
      if (notice->device && notice->device != device) continue;
      first_.push_back(requestFor(*notice));
      hasRecordedStreams_ |= notice->call == AllocatorCall::RecordStream;
      recoveries_ += notice->call == AllocatorCall::Recover ? 1 : 0;
    }
  };
  first_.reserve(liveness.events.size());
  for (const StorageEvent& event : liveness.events) {
    if (event.device != device) continue;
    const Buffer& buffer = liveness.buffers[event.buffer];
    const bool isInput = buffer.node == kNoId && event.kind == StorageEvent::Kind::Allocate;
    if (!isInput) addNoticesUntil(event.step);
    std::optional<Request> request = requestFor(event.kind, event.buffer, buffer);
    if (!request) continue;
    request->stream = isInput ? 0 : event.stream;
    request->step = event.step;
    request->node = isInput || liveness.steps.empty() ? kNoId : liveness.steps[event.step];
    if (event.kind == StorageEvent::Kind::Allocate) request->size = indexOf(buffer.askedBytes.value_or(event.after));
    if (event.kind == StorageEvent::Kind::Resize) request->size = indexOf(event.after);
    first_.push_back(*request);
  }
  addNoticesUntil(UINT32_MAX);
  // A program has its model before its batch.
  const auto inputs =
      llvm::find_if(first_, [](const Request& it) { return it.kind != Request::Kind::Allocate || it.node != kNoId; });
  std::stable_partition(first_.begin(), inputs,
                        [&](const Request& it) { return liveness.buffers[it.buffer].kind != MemoryKind::Inputs; });
  if (runs == Runs::Once || liveness.isWholeProgram || recoveries_ != 0) return;
  if (liveness.lastStepOfLoop) splitAfterLoop(liveness, *liveness.lastStepOfLoop);
  addLaterSteps(liveness);
}

void Requests::splitAfterLoop(const Liveness& liveness, uint32_t end) {
  const auto rest = std::stable_partition(first_.begin(), first_.end(), [&](const Request& it) {
    if (it.step != end || it.kind != Request::Kind::Free) return it.step <= end;
    return !outlivesLoop(graph_, liveness.buffers[it.buffer], end);
  });
  afterLoop_.assign(rest, first_.end());
  first_.erase(rest, first_.end());
}

void Requests::addLaterSteps(const Liveness& liveness) {
  auto allocates = [&](const Request& request, MemoryKind kind) {
    return request.kind == Request::Kind::Allocate && liveness.buffers[request.buffer].kind == kind;
  };
  auto isIn = [&](Phase phase) {
    return [this, phase](const Request& it) { return it.node != kNoId && graph_.nodes[it.node].phase == phase; };
  };
  // An optimizer makes its state in its first step, among the blocks that the backward pass has left.
  if (const auto step = llvm::find_if(first_, isIn(Phase::Optimizer)); step != first_.end())
    std::stable_partition(first_.begin(), step, [&](const Request& request) {
      return request.node != kNoId || !allocates(request, MemoryKind::OptimizerState);
    });

  // A block of code may build its model first.
  const auto backward = llvm::find_if(first_, isIn(Phase::Backward));
  auto makesWeight = [&](const Request& it) { return it.node != kNoId && allocates(it, MemoryKind::Weights); };
  const auto start = llvm::find_if(llvm::reverse(llvm::make_range(first_.begin(), backward)), makesWeight).base();
  const auto update = llvm::find_if(llvm::reverse(first_), isIn(Phase::Backward)).base();
  std::vector<bool> isLeft(liveness.buffers.size());
  for (const Request& request : llvm::make_range(start, first_.end()))
    if (request.kind != Request::Kind::Call) isLeft[request.buffer] = request.kind != Request::Kind::Free;

  // Weights, workspaces and what an update makes stay in their blocks. The rest of what a step leaves is replaced.
  std::vector<Request> atBackward;
  std::vector<bool> isAddedTo(liveness.buffers.size());
  for (auto it = start; it != first_.end(); ++it) {
    if (it->kind != Request::Kind::Allocate || !isLeft[it->buffer]) continue;
    const MemoryKind kind = liveness.buffers[it->buffer].kind;
    if (kind == MemoryKind::Gradients && graph_.oldGradients == OldGradients::Kept)
      isAddedTo[it->buffer] = true;
    else if (kind == MemoryKind::Gradients && graph_.oldGradients == OldGradients::UntilBackward)
      atBackward.push_back(freeing(it->buffer));
    else if (kind == MemoryKind::Gradients || kind == MemoryKind::Inputs ||
             (kind == MemoryKind::Activations && (backward == first_.end() || it < update)))
      later_.push_back(freeing(it->buffer));
  }
  const auto spare = static_cast<uint32_t>(liveness.buffers.size());
  for (auto it = start; it != first_.end(); ++it) {
    if (it == backward) llvm::append_range(later_, atBackward);
    later_.push_back(*it);
    if (it->kind != Request::Kind::Allocate || !isAddedTo[it->buffer]) continue;
    later_.back().buffer = spare;
    later_.push_back(freeing(spare));
  }
}

bool Requests::hasFixedSizes() const {
  return llvm::all_of(sizes_, [](SymInt size) { return size.isConstant(); });
}

Reservation Requests::replay(Evaluate evaluate, const ReplayOptions& options, AllocatorHistory* history) const {
  std::vector<int64_t> bytes;
  bytes.reserve(sizes_.size());
  for (const SymInt size : sizes_) bytes.push_back(size.isInline() ? size.inlineValue() : evaluate(size));
  if (history) history->actions.clear();
  DeviceReplay device(graph_, options, history ? &history->actions : nullptr);
  size_t recoveries = recoveries_;
  auto apply = [&](std::span<const Request> requests) {
    checkInterruption();
    for (const Request& request : requests) {
      if (!device.apply(request, bytes[request.size]) && recoveries == 0) return false;
      recoveries -= request.call == AllocatorCall::Recover ? 1 : 0;
    }
    return true;
  };
  auto run = [&](std::span<const Request> requests) {
    if (history) history->lastRun = history->actions.size();
    return apply(requests);
  };
  std::vector<size_t> layouts;
  bool fits = run(first_);
  for (; fits && !later_.empty() && layouts.size() + 1 < kMostSteps; fits = run(later_)) {
    const size_t layout = layoutOf(device.allocator());
    if (llvm::is_contained(layouts, layout)) break;
    layouts.push_back(layout);
  }
  if (fits) apply(afterLoop_);
  if (history) history->segments = device.allocator().segments();
  return device.reservation();
}

Reservation Requests::measure(Evaluate evaluate, const Target& target, AllocatorHistory* history) const {
  Reservation found = replay(evaluate, {target.allocator, target.budget()}, history);
  if (const std::optional<OutOfMemory> failure = found.outOfMemory) {
    found = replay(evaluate, {target.allocator, kNoBudget}, history);
    found.outOfMemory = failure;
  }
  if (hasRecordedStreams_)
    found.laggingBytes = replay(evaluate, {target.allocator, kNoBudget, true}).most.reservedBytes;
  return found;
}

std::vector<Device> cudaDevicesOf(const Liveness& liveness) {
  std::vector<Device> devices;
  for (const Buffer& buffer : liveness.buffers)
    if (buffer.device.isCuda() && !llvm::is_contained(devices, buffer.device)) devices.push_back(buffer.device);
  llvm::sort(devices, [](Device a, Device b) { return a.index < b.index; });
  return devices;
}

}  // namespace metatrace::analysis

namespace metatrace {

AllocatorHistory replayAllocator(const Graph& graph, const Liveness& liveness, Device device, AtFailure atFailure,
                                 Runs runs, const Bindings& sizes) {
  const analysis::Requests requests(graph, liveness, device, runs);
  AllocatorHistory history;
  auto at = [&](SymInt size) { return evaluate(size, sizes); };
  history.reservation = atFailure == AtFailure::Stop
                            ? requests.replay(at, {graph.target.allocator, graph.target.budget()}, &history)
                            : requests.measure(at, graph.target, &history);
  return history;
}

}  // namespace metatrace
