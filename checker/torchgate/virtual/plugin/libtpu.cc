#include "libtpu.h"

#include <dlfcn.h>

#include <memory>
#include <sstream>

#include "settings.h"

namespace torchgate::libtpu {
namespace {

struct Executable;
struct LayoutHandle;

// libtpu refuses arguments shorter than its own version's, so fields unknown here are zeros.
template <class Known>
struct Padded : Known {
  char later_fields[128] = {};

  Padded() : Known{} { this->size = sizeof(*this); }
};

template <class Self>
Padded<On<Self>> on(Self* self) {
  Padded<On<Self>> args;
  args.self = self;
  return args;
}

struct Library {
  const Api* api;
  std::string flags;
};

void check(const Api* api, Error* error) {
  if (!error) return;
  Padded<Get<Error, Text>> message;
  Padded<Get<Error, int>> status;
  message.self = status.self = error;
  api->slots[Error_Message](&message);
  api->slots[Error_GetCode](&status);
  Failure failure{status.value, string_of(message.value)};
  auto destroy = on(error);
  api->slots[Error_Destroy](&destroy);
  throw failure;
}

Library open_library() {
  void* handle = dlopen(setting("LIBTPU").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle ? dlsym(handle, "GetPjrtApi") : nullptr;
  if (!entry) throw Failure{kFailedPrecondition, std::string("cannot load libtpu: ") + dlerror()};
  Library library{reinterpret_cast<const Api* (*)()>(entry)(),
                  variable("LIBTPU_INIT_ARGS") + ' ' + variable("XLA_FLAGS")};
  Padded<Args> nothing;
  check(library.api, library.api->slots[Plugin_Initialize](&nothing));
  return library;
}

const Library& library() {
  static const Library& opened = *new Library(open_library());
  return opened;
}

template <class Value, class Self>
Value ask(Slot slot, Self* self) {
  Padded<Get<Self, Value>> args;
  args.self = self;
  call(slot, args);
  return args.value;
}

struct Option : Args {
  Text name;
  enum : int { kText = 0, kNumbers = 2 } kind;
  const void* value;
  size_t count;
};

struct LayoutFunctions : Extension {
  Function destroy, serialize, client_default, of_buffer, topology_default;
};

const LayoutFunctions& layout_functions() {
  for (const Extension* found = library().api->extensions; found; found = found->next)
    if (found->kind == layouts_extension()->kind && found->size >= sizeof(LayoutFunctions))
      return static_cast<const LayoutFunctions&>(*found);
  throw Failure{kFailedPrecondition, "this libtpu is too old to give layouts without a chip"};
}

std::string optimized_program(Executable* executable) {
  Padded<Code> code;
  Padded<Get<Executable, Code*>> args;
  args.self = executable;
  args.value = &code;
  call(Executable_OptimizedProgram, args);  // without a destination, this gives the size
  std::string bytes(code.count, '\0');
  code.bytes = bytes.data();
  call(Executable_OptimizedProgram, args);
  return bytes;
}

}  // namespace

void load() { library(); }

const std::string& flags() { return library().flags; }

void call(Slot slot, Args& args) {
  const Api* api = library().api;
  size_t end =
      reinterpret_cast<const char*>(&api->slots[slot + 1]) - reinterpret_cast<const char*>(api);
  if (end > api->size || !api->slots[slot])
    throw Failure{kUnimplemented,
                  std::string(kSlotNames[slot]) + " is unimplemented in this libtpu"};
  check(api, api->slots[slot](&args));
}

Topology* create_topology(const std::string& description) {
  std::string name, configuration;
  int64_t host[3] = {};
  char comma;
  std::istringstream(description) >> name >> host[0] >> comma >> host[1] >> comma >> host[2] >>
      configuration;
  Option options[] = {
      {{sizeof(Option), nullptr}, text_of("chips_per_host_bounds"), Option::kNumbers, host, 3},
      {{sizeof(Option), nullptr},
       text_of("chip_config_name"),
       Option::kText,
       configuration.data(),
       configuration.size()},
  };
  struct Create : Args {
    Text name;
    List<Option> options;
    Topology* topology;
  };
  Padded<Create> args;
  args.name = text_of(name);
  args.options = {options, std::size(options)};
  call(TopologyDescription_Create, args);
  return args.topology;
}

std::vector<DeviceDescription*> devices_of(Topology* topology) {
  auto found = ask<List<DeviceDescription*>>(TopologyDescription_GetDeviceDescriptions, topology);
  return {found.begin(), found.end()};
}

std::string version_of(Topology* topology) {
  return string_of(ask<Text>(TopologyDescription_PlatformVersion, topology));
}

Layout default_layout(Topology* topology, const ElementType& type, List<int64_t> dims) {
  const LayoutFunctions& functions = layout_functions();
  struct Query : On<Topology> {
    int type;
    List<int64_t> dims;
    LayoutHandle* layout;
  };
  Padded<Query> query;
  query.self = topology;
  query.type = type.in_pjrt;
  query.dims = dims;
  check(library().api, functions.topology_default(&query));

  Padded<Get<LayoutHandle, Lent>> text;
  text.self = query.layout;
  check(library().api, functions.serialize(&text));
  Layout layout = Layout::parse(string_of(text.value.bytes));
  text.value.release(text.value.owner);
  auto destroy = on(query.layout);
  check(library().api, functions.destroy(&destroy));
  return layout;
}

Compiled compile(Topology* topology, Bytes format, Bytes code, Bytes options) {
  Padded<Code> program;
  program.bytes = const_cast<char*>(code.data());
  program.count = code.size();
  program.format = text_of(format);
  struct Request : On<Topology> {
    const Code* program;
    Text options;
    void* client;
    Executable* executable;
  };
  Padded<Request> request;
  request.self = topology;
  request.program = &program;
  request.options = text_of(options);
  call(Compile, request);

  auto release = [](Executable* executable) {
    auto args = on(executable);
    library().api->slots[Executable_Destroy](&args);
  };
  std::unique_ptr<Executable, decltype(release)> executable(request.executable, release);
  Padded<MemoryQuery<Executable>> use;
  use.self = executable.get();
  call(Executable_GetCompiledMemoryStats, use);
  return {optimized_program(executable.get()),
          {use.code, use.arguments, use.outputs, use.aliased, use.temporaries, use.peak}};
}

}  // namespace torchgate::libtpu
