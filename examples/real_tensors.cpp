// What a runtime can do with tensors that have data. It leaves a checkpoint in the folder `step-2000`.

#include "metatrace/checkpoint/reader.h"
#include "metatrace/checkpoint/writer.h"
#include "metatrace/convert/meta_converter.h"
#include "metatrace/cuda/pointer.h"
#include "metatrace/parallel/apply.h"
#include "metatrace/sharing/message.h"
#include "metatrace/tensor/format.h"

#include <sys/socket.h>

#include <algorithm>

using namespace metatrace;

static void convertTensor() {
  const auto buffer = std::make_shared<std::vector<float>>(6);  // Any shared_ptr serves as an identity.
  const auto tensor = std::make_shared<std::span<float>>(*buffer);

  MetaConverter convert{ShapeEnv()};
  const Conversion result =
      convert({.identity = tensor, .storage = {.identity = buffer, .nbytes = 24}, .sizes = {2, 3}, .strides = {3, 1}});
  fmt::print("{}\n", result ? toString(*result.fake) : result.refusal);  // => float32[s0, s1]
}

static std::string whereIs(const void* pointer) try {
  const std::optional<cuda::Allocation> found = cuda::findAllocation(pointer);
  return found ? fmt::format("in {} bytes of cuda:{}", found->bytes, found->device) : "unknown to CUDA";
} catch (const Unsupported& error) {
  return fmt::format("unknown to CUDA: {}", error.what());
}

static void applyInParallel() {
  const std::vector<std::function<int(int, int)>> functions = {std::plus(), std::multiplies()};
  const std::vector<std::tuple<int, int>> inputs = {{2, 3}, {4, 5}};
  const std::vector<int> results = parallel::parallelApply(functions, inputs, {Device(), Device()});
  fmt::print("{} {}\n", results[0], results[1]);  // => 5 20
}

static void saveAndLoad() {
  using namespace checkpoint;
  std::vector<float> numbers(32, 1.5F);
  const Tensor weight = Tensor::of(TensorData{numbers.data(), DType::Float32, /*sizes=*/{8, 4}, /*strides=*/{4, 1}});
  save(Dict{{"weight", weight}, {"step", Bytes::of(2000)}}, "step-2000");

  std::ranges::fill(numbers, 0);
  State part = Dict{{"weight", parseMesh("2").distribute(weight, /*rank=*/1)}};  // Rows 4 to 7.
  Checkpoint("step-2000").load(part);
  fmt::print("{} {}\n", numbers.front(), numbers.back());  // => 0 1.5
}

static void share(int ours, int theirs) {
  using namespace sharing;
  const std::shared_ptr<SharedStorage> storage = SharedStorage::allocate(128);  // Or `copyOf` memory that you have.
  send(ours, {Tensor{storage, DType::Float32, /*sizes=*/{8, 4}, /*strides=*/{4, 1}}});

  const Message message = receive(theirs);                 // Usually in another process.
  fmt::print("{}\n", std::get<Tensor>(message[0]).sizes);  // => [8, 4]
}

int main() try {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0) return 1;

  convertTensor();
  applyInParallel();
  saveAndLoad();
  share(sockets[0], sockets[1]);
  fmt::print("{}\n", whereIs(sockets));  // => unknown to CUDA...
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
