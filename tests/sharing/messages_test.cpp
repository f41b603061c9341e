#include "metatrace/convert/meta_converter.h"
#include "metatrace/symbolic/evaluate.h"
#include "support/processes.h"
#include "support/seeds.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

using namespace metatrace;
using namespace metatrace::sharing;
using namespace metatrace::test;
using doctest::Contains;

static Message metaSample() {
  ShapeEnv env;
  const SymInt n = env.newSymbol("n", {1, 4096}, 6, {.reason = "the batch"});
  const SymInt found = env.newUnbacked({0, {}}, "a mask");
  env.require(mod(n, 2) == 0, "it is split in two");
  env.assume(found <= n);
  env.limitLayout(n != 2);
  SymInt deep = n;
  for (int i = 0; i < 30; ++i) deep = floorDiv(deep * 3 + max(deep, 7 + i), 4);
  const MetaTensor base = MetaTensor::contiguous(env, {n, 8}, DType::Float16, {DeviceType::Cuda, 1});
  const RealTensor real{.storage = {.nbytes = 24}, .sizes = {2, 3}, .strides = {3, 1}, .traits = {.isParameter = true}};
  return {base.view({found}, {8}, 3), base, MetaTensor::contiguous(env, {deep}, DType::Bool),
          MetaConverter()(real).fake};
}

TEST_CASE("S9: meta tensors keep their aliasing, symbols and guards") {
  int64_t deep = 100;
  for (int i = 0; i < 30; ++i) deep = (deep * 3 + std::max<int64_t>(deep, 7 + i)) / 4;
  Child child([&](int socket) {
    const Message message = receive(socket);
    const auto& view = std::get<MetaTensor>(message[0]);
    const auto& base = std::get<MetaTensor>(message[1]);
    EXPECT(view.base().isSameAs(base) && view.sharesStorageWith(base) && toString(base.device()) == "cuda:1");
    EXPECT(toString(view) == "float16[u0]" && toString(base) == "float16[n, 8]" && view.offset().isSameAs(3));
    const ShapeEnv& env = base.storage()->env();
    const Symbol& n = *env.findSymbol("n");
    EXPECT(n.range.max == 4096 && n.example == 6 && n.origin.reason == "the batch" && env.dependsOnData(view.size(0)));
    EXPECT(env.guards().at(0).origin.reason == "it is split in two" && env.proves(mod(n.value, 2) == 0));
    EXPECT(env.proves(view.size(0) <= n.value) && env.layoutGuards().size() == 1);
    EXPECT(base.storage()->nbytes().isSameAs(16 * n.value));
    EXPECT(evaluate(std::get<MetaTensor>(message[2]).size(0), {{"n", 100}}) == deep);
    const FakeTensor& fake = *std::get<std::shared_ptr<const FakeTensor>>(message[3]);
    EXPECT(fake.traits.isParameter && toString(fake) == "float32[2, 3]" && !fake.storage()->env().isSameAs(env));
  });
  send(child.socket(), metaSample());
}

/// Sends a frame with these descriptors, as a faulty peer might.
static void sendRaw(int socket, const std::string& payload, const std::vector<int>& descriptors = {}) {
  const uint32_t length = __builtin_bswap32(payload.size());
  std::string frame = std::string(reinterpret_cast<const char*>(&length), 4) + payload;
  iovec data{frame.data(), frame.size()};
  std::vector<cmsghdr> control(2 + descriptors.size());
  msghdr header{nullptr, 0, &data, 1, control.data(), descriptors.empty() ? 0 : CMSG_SPACE(4 * descriptors.size()), 0};
  control[0] = {CMSG_LEN(4 * descriptors.size()), SOL_SOCKET, SCM_RIGHTS};
  std::ranges::copy(descriptors, reinterpret_cast<int*>(&control[1]));
  REQUIRE(::sendmsg(socket, &header, 0) == std::ssize(frame));
}

static std::string payloadOf(const Message& message) {
  const Sockets sockets;
  send(sockets.ends[0], message);
  std::string frame(1 << 16, '\0');
  frame.resize(::read(sockets.ends[1], frame.data(), frame.size()));
  return frame.substr(4);
}

TEST_CASE("S6, S10: a bad message is an error, its descriptors are closed, and the next one is read") {
  const Sockets sockets;
  const Tensor tensor = vectorOn(SharedStorage::allocate(0x1234));
  const std::string good = payloadOf({tensor});
  auto changed = [&](std::string_view from, std::string_view to) {
    return std::string(good).replace(good.find(from), from.size(), to);
  };
  const int pipe = sockets.ends[0];
  const struct {
    std::string payload;
    std::vector<int> descriptors;
    const char* message;
  } cases[] = {
      {"", {}, "not one of metatrace's"},
      {changed("metatrace\1", "metatrace\2"), {}, "another release"},
      {good.substr(0, good.size() - 1), {}, "cut short"},
      {good + "x", {}, "bytes follow its end"},
      {changed("\x34\x12", "\x35\x12"), {}, "a storage of 4661 bytes is on a segment of 4660"},
      {changed("\x8d\x04", "\x8e\x04"), {}, "do not fit a storage of 1165 elements"},
      {good, {pipe, pipe}, "no shared segment"},
      {good, std::vector<int>(200, pipe), "descriptors were lost"},
  };
  auto openCount = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); };
  const auto before = openCount();
  for (const auto& c : cases) {
    sendRaw(sockets.ends[0], c.payload, c.descriptors);
    send(sockets.ends[0], {tensor});
    CHECK_THROWS_WITH_AS(receive(sockets.ends[1]), Contains(c.message), InputError);
    CHECK(receiveTensor(sockets.ends[1]).storage == tensor.storage);
  }
  CHECK(openCount() == before);

  REQUIRE(::write(sockets.ends[0], "\x7f\xff\xff\xffshort", 9) == 9);
  ::shutdown(sockets.ends[0], SHUT_WR);
  CHECK_THROWS_WITH_AS(receive(sockets.ends[1]), Contains("in the middle of a message"), EndOfStream);
}

TEST_CASE("S10: a damaged message is read or refused, and never more") {
  const Tensor tensor = vectorOn(SharedStorage::allocate(64));
  Message message = metaSample();
  message.erase(message.begin() + 2);
  message.insert(message.end(), {tensor, Composite{Layout::SparseCsr, {3}, false, {tensor}},
                                 BareStorage{SharedStorage::allocate(0)}, "text"});
  const std::string good = payloadOf(message);
  int refused = 0;
  for (const uint64_t seed : seeds(4000)) {
    Random random(seed);
    std::string bytes = good;
    for (int64_t flips = random.between(1, 2); flips > 0; --flips)
      bytes[random.between(0, std::ssize(bytes) - 1)] =
          static_cast<char>(random.oneIn(2) ? random.between(0, 7) : random.between(0, 255));
    try {
      for (const Item& item : unpack(bytes))
        if (const Tensor* read = std::get_if<Tensor>(&item); read && read->sizes.size() == 1 && read->sizes[0] > 0)
          CHECK((read->offset + (read->sizes[0] - 1) * read->strides[0] + 1) * itemSize(read->dtype) <= 64);
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
}
