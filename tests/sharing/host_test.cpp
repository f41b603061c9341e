#include "storage_state.h"
#include "support/processes.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <thread>
#include <unordered_set>

using namespace metatrace;
using namespace metatrace::sharing;
using namespace metatrace::test;
using doctest::Contains;

namespace {

/// 0, 1, 2, ... in private memory.
std::shared_ptr<SharedStorage> privateInts(size_t count) {
  const auto memory = std::make_shared<std::vector<int32_t>>(count);
  for (size_t i = 0; i < count; ++i) (*memory)[i] = static_cast<int32_t>(i);
  return SharedStorage::adopt(memory->data(), 4 * count, {}, memory);
}

size_t countIn(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

size_t mappedSegments() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("memfd:metatrace") != std::string::npos ? 1 : 0;
  return count;
}

std::string pathOf(const Tensor& named) { return "/dev/shm" + named.storage->state().segment->key(); }

}  // namespace

TEST_CASE("S1, S3, S4: a tensor moves once, is written on one side and read on the other, and comes back as itself") {
  for (const Transport transport : {Transport::Descriptor, Transport::Named}) {
    Child child([](int socket) {
      const Message message = receive(socket);
      const auto& view = std::get<Tensor>(message.at(0));
      EXPECT(view.dtype == DType::Int32 && toString(view.sizes) == "[2, 1]" && toString(view.strides) == "[3, 7]");
      EXPECT(view.offset == 1 && view.requiresGrad && view.isParameter && view.isConj && view.isNeg && view.isLeaf);
      EXPECT(view.storage->nbytes() == 400 && intsOf(view)[3] == 4);
      EXPECT(std::get<Tensor>(message.at(1)).storage == view.storage && receiveTensor(socket).storage == view.storage);
      intsOf(view)[0] = -1;
      send(socket, {view});
    });
    const std::shared_ptr<SharedStorage> storage = privateInts(100);
    const std::weak_ptr<void> owner = storage->owner();
    const void* before = storage->data();
    send(child.socket(), {Tensor{storage, DType::Int32, {2, 1}, {3, 7}, 1, true, true, true, true}, vectorOn(storage)},
         {transport});
    const void* moved = storage->data();
    CHECK((storage->isShared() && moved != before && owner.expired()));
    send(child.socket(), {vectorOn(storage)});
    CHECK(receiveTensor(child.socket()).storage == storage);
    CHECK((storage->data() == moved && intsOf(vectorOn(storage))[1] == -1));
    CHECK(SharedStorage::containing(static_cast<const char*>(moved) + 399) == storage);
    CHECK(!SharedStorage::containing(static_cast<const char*>(moved) + 400));
  }
}

TEST_CASE("S2, S9, S10: what cannot be sent is refused") {
  const Sockets sockets;
  auto refuses = [&](const Item& item, const char* message) {
    CHECK_THROWS_WITH_AS(send(sockets.ends[0], {item}), Contains(message), InputError);
  };
  refuses(Tensor{.storage = privateInts(1), .requiresGrad = true, .isLeaf = false}, "detach it");
  refuses(Tensor{privateInts(4), DType::Int32, {2}, {3}, 1}, "do not fit a storage of 4 elements");
  refuses(BareStorage{SharedStorage::adopt(nullptr, 0, {DeviceType::Cuda, 0})}, "send a tensor");
  refuses(Tensor{}, "null");
  CHECK_THROWS_AS(SharedStorage::adopt(nullptr, 0, {DeviceType::Meta}), InputError);
}

TEST_CASE("memory that has another user is not moved, and a refused message moves nothing") {
  const Sockets sockets;
  auto memory = std::make_shared<std::vector<int32_t>>(2, 7);
  const int32_t* address = memory->data();
  const auto first = privateInts(2);
  const auto held = SharedStorage::adopt(memory->data(), 8, {}, memory);
  for (const auto& storage : {held, SharedStorage::adopt(memory->data(), 8)}) {
    CHECK_THROWS_WITH_AS(send(sockets.ends[0], {vectorOn(first), vectorOn(storage)}), Contains("copyOf"), InputError);
    CHECK_THROWS_AS(storage->share(), InputError);
    CHECK(storage->data() == address);
  }
  CHECK_THROWS_AS(pack({vectorOn(first), Tensor{}}), InputError);
  CHECK_THROWS(send(-1, {vectorOn(first)}));
  CHECK(!first->isShared());

  const auto copy = SharedStorage::copyOf(address, 8);
  memory.reset();
  send(sockets.ends[0], {vectorOn(held)});
  CHECK((receiveTensor(sockets.ends[1]).storage == held && intsOf(vectorOn(held))[1] == 7));
  CHECK((copy->isShared() && intsOf(vectorOn(copy))[1] == 7));
}

TEST_CASE("S3, S9: bare storages, empty ones, and tensors of several parts") {
  Child child([](int socket) {
    const size_t before = mappedSegments();
    const Message message = receive(socket);
    EXPECT(mappedSegments() == before + 2);
    EXPECT(std::get<BareStorage>(message[0]).dtype == DType::Int32 && !std::get<BareStorage>(message[1]).dtype);
    EXPECT(std::get<BareStorage>(message[1]).storage->nbytes() == 0);
    const auto& sparse = std::get<Composite>(message[2]);
    EXPECT(sparse.layout == Layout::SparseCoo && sparse.sizes[0] == 9 && sparse.isCoalesced &&
           sparse.parts.size() == 2);
    EXPECT(sparse.parts[0].storage == std::get<BareStorage>(message[0]).storage && intsOf(sparse.parts[1])[2] == 2);
    EXPECT(std::get<std::string>(message[3]) == std::string(300'000, 'x'));
  });
  const auto indices = privateInts(3);
  send(child.socket(), {BareStorage{indices, DType::Int32}, BareStorage{SharedStorage::allocate(0)},
                        Composite{Layout::SparseCoo, {9}, true, {vectorOn(indices), vectorOn(privateInts(3))}},
                        std::string(300'000, 'x')});
}

TEST_CASE("S5: a weak reference keeps its identity, and no data") {
  auto storage = SharedStorage::allocate(8);
  const WeakStorage weak = storage;
  const std::unordered_set<WeakStorage> set = {weak, storage, SharedStorage::allocate(8)};
  CHECK((set.size() == 2 && weak.lock() == storage && !weak.isExpired()));
  const size_t before = mappedSegments();
  storage.reset();
  CHECK((weak.isExpired() && !weak.lock() && set.contains(weak) && mappedSegments() == before - 1));
  CHECK(weak != WeakStorage(SharedStorage::allocate(8)));
}

TEST_CASE("S5: the table misses the dead, and drops them above its limit") {
  SharedCache cache;
  std::vector<std::shared_ptr<SharedStorage>> living;
  for (int i = 0; i < 128; ++i) {
    const auto storage = cache.insert(std::to_string(i), privateInts(1));
    if (i < 99) living.push_back(storage);
  }
  CHECK((cache.size() == 128 && cache.limit() == 128 && cache.find("0") == living[0] && !cache.find("127")));
  CHECK(cache.insert("0", privateInts(1)) == living[0]);
  cache.insert("one more", living[0]);
  CHECK((cache.size() == 100 && cache.limit() == 200));
  living.resize(1);
  for (int i = 0; i < 101; ++i) cache.insert("dead " + std::to_string(i), privateInts(1));
  CHECK((cache.size() == 3 && cache.limit() == 128));
}

TEST_CASE("S5: the table works in a child that was forked while other threads used it") {
  SharedCache cache;
  const auto storage = cache.insert("kept", privateInts(1));
  auto use = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) cache.insert("kept", cache.find("kept"));
  };
  const std::jthread threads[] = {std::jthread(use), std::jthread(use)};
  for (int i = 0; i < 20; ++i) Child([&](int) { EXPECT(cache.find("kept") == storage); }).join();
}

TEST_CASE("S4: threads that receive one storage at once get one") {
  Child child([](int socket) {
    const Tensor tensor = vectorOn(privateInts(1));
    send(socket, {pack({tensor}), pack({tensor}), pack({tensor})});
    EXPECT(waitUntilUnpacked(std::chrono::seconds(60)) == 0);
  });
  const Message packed = receive(child.socket());
  std::shared_ptr<SharedStorage> found[3];
  {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int i = 0; i < 3; ++i)
      threads.emplace_back(
          [&, i] { found[i] = std::get<Tensor>(unpack(std::get<std::string>(packed[i]))[0]).storage; });
  }
  CHECK((found[0] == found[1] && found[1] == found[2]));
}

TEST_CASE("S6: a message outlives its sender, and a storage can be passed on") {
  Child last([](int socket) { intsOf(receiveTensor(socket))[1] = 7; });
  Child first([](int socket) { send(socket, {vectorOn(privateInts(2))}); });
  first.join();
  const Tensor tensor = receiveTensor(first.socket());
  CHECK_THROWS_AS(receive(first.socket()), EndOfStream);
  send(last.socket(), {tensor});
  last.join();
  CHECK(intsOf(tensor)[1] == 7);
  CHECK_THROWS_AS(send(last.socket(), {tensor}), std::system_error);
}

TEST_CASE("S6: 5,000 storages are held, and sent on, under a limit of 1,024 descriptors") {
  constexpr int kCount = 5000;
  auto limited = [](const std::function<void(int)>& work) {
    return [work](int socket) {
      const rlimit limit{1024, 1024};
      EXPECT(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
      work(socket);
    };
  };
  Child(limited([&](int) {
    Child third([&](int socket) {
      for (const Item& item : receive(socket)) ++*intsOf(std::get<Tensor>(item));
    });
    Child first([&](int socket) {
      for (int i = 0; i < kCount; ++i) {
        const Tensor tensor = vectorOn(SharedStorage::allocate(4));
        *intsOf(tensor) = i;
        send(socket, {tensor});
      }
    });
    const size_t before = countIn("/proc/self/fd");
    Message all;
    while (all.size() < kCount) all.emplace_back(receiveTensor(first.socket()));
    first.join();
    EXPECT(countIn("/proc/self/fd") <= before + 64);
    send(third.socket(), all);
    third.join();
    for (int i = 0; i < kCount; ++i) EXPECT(*intsOf(std::get<Tensor>(all[i])) == i + 1);

    all.clear();
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task"))
      EXPECT(countIn((thread.path() / "fd").c_str()) <= before + 1);  // One more folder is open.
  })).join();
}

TEST_CASE("S7: a name outlives the sender while a message is in flight, and goes with its last owner") {
  Child sender([](int socket) {
    const Tensor tensor = vectorOn(privateInts(2));
    send(socket, {pack({tensor}, {Transport::Named}), pack({tensor})});
  });
  sender.join();
  const Message packed = receive(sender.socket());
  std::optional<Tensor> tensor = std::get<Tensor>(unpack(std::get<std::string>(packed[0]))[0]);
  const std::string path = pathOf(tensor.value());
  CHECK(std::filesystem::status(path).permissions() ==
        (std::filesystem::perms::owner_read | std::filesystem::perms::owner_write));
  CHECK(std::get<Tensor>(unpack(std::get<std::string>(packed[1]))[0]).storage == tensor.value().storage);

  // Neither a forked child's end nor a send that fails changes the count.
  Child([&](int) { tensor.reset(); }).join();
  CHECK_THROWS(send(sender.socket(), {tensor.value()}));
  CHECK(std::filesystem::exists(path));
  tensor.reset();
  CHECK(!std::filesystem::exists(path));
  CHECK_THROWS_WITH(unpack(std::get<std::string>(packed[0])), Contains("received only once"));
}

TEST_CASE("packed descriptors wait in the sender, and are handed over once") {
  Child sender([](int socket) {
    send(socket, {pack({vectorOn(privateInts(2))}), pack({vectorOn(privateInts(2))})});
    waitOn(socket);
    EXPECT(waitUntilUnpacked(std::chrono::milliseconds(200)) == 1);
  });
  const Message packed = receive(sender.socket());
  CHECK(intsOf(std::get<Tensor>(unpack(std::get<std::string>(packed[0]))[0]))[1] == 1);
  CHECK_THROWS_WITH(unpack(std::get<std::string>(packed[0])), Contains("received before"));
  signalTo(sender.socket());
  sender.join();
  CHECK_THROWS_WITH(unpack(std::get<std::string>(packed[1])), Contains("its sender has exited"));
}

TEST_CASE("a segment has no name, is its user's alone, and cannot shrink") {
  const OwnedDescriptor segment = SharedStorage::allocate(8)->state().segment->descriptor();
  struct stat status = {};
  REQUIRE(::fstat(segment.get(), &status) == 0);
  CHECK((status.st_nlink == 0 && (status.st_mode & 0777) == 0600));
  CHECK(::ftruncate(segment.get(), 0) != 0);
}

TEST_CASE("another user gets no descriptor" * doctest::skip(::geteuid() != 0)) {
  Child stranger([](int socket) {
    const std::string packed = std::get<std::string>(receive(socket)[0]);
    EXPECT(::seteuid(65534) == 0);
    try {
      unpack(packed);
      EXPECT(false);
    } catch (const InputError& error) {
      EXPECT(std::string(error.what()).find("another user") != std::string::npos);
    }
  });
  const std::string packed = pack({vectorOn(privateInts(2))});
  send(stranger.socket(), {packed});
  stranger.join();
  CHECK(waitUntilUnpacked({}) == 1);
  unpack(packed);
}

TEST_CASE("a channel that cannot carry descriptors is refused") {
  const OwnedDescriptor file(::open("/dev/null", O_WRONLY));
  const OwnedDescriptor network(::socket(AF_INET, SOCK_STREAM, 0));
  for (const int channel : {file.get(), network.get()}) CHECK_THROWS_WITH(send(channel, {}), Contains("Unix socket"));
}
