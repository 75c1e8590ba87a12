// Loading and running programs. Running one makes its outputs and computes nothing.
#include "executable.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "journal.h"

namespace torchgate {

ShapeLists::ShapeLists(const std::vector<Shape>& shapes) {
  for (const Shape& shape : shapes) {
    types.push_back(shape.type->in_pjrt);
    dims.insert(dims.end(), shape.dims.begin(), shape.dims.end());
    ranks.push_back(shape.dims.size());
    kinds.push_back(memory_kind(shape.on_host()));
    kind_lengths.push_back(std::strlen(kinds.back()));
  }
}

Executable::Executable(std::unique_ptr<const Program> compiled)
    : program(std::move(compiled)),
      parameters(program->signature.parameters),
      results(program->signature.results) {
  enum { build_options = 3, is_portable = 4 };
  enum { replica_count = 4, partition_count = 5, device_assignment = 9 };
  enum { partition_devices = 3, device_ids = 1 };
  Message options(program->options), build = options.child(build_options);
  replicas = std::max<int64_t>(build.number(replica_count), 1);
  partitions = std::max<int64_t>(build.number(partition_count), 1);
  if (options.number(is_portable)) return;  // each run then names its device

  assignment = build.bytes(device_assignment);
  std::vector<std::vector<int64_t>> ids;
  for (Bytes each : Message(assignment).all(partition_devices))
    ids.push_back(Message(each).numbers(device_ids));
  for (size_t replica = 0; replica < replicas; replica++) {
    for (size_t partition = 0; partition < partitions; partition++) {
      devices.push_back(
          client().device(ids.empty() ? devices.size() : ids.at(partition).at(replica)));
      roles.push_back({int(replica), int(partition)});
    }
  }
}

namespace {

Executable* load_program(Bytes format, Bytes code, Bytes options) {
  auto* executable = new Executable(compile_program(format, code, options));
  executable->number = journal::compile(*executable->program);
  return executable;
}

struct RunOptions : Args {
  void* callbacks[4];
  int launch;
  List<int64_t> kept_arguments;  // those that may not be donated
};

struct Run : On<Executable> {
  const RunOptions* options;
  Buffer* const* const* arguments;
  size_t device_count, argument_count;
  Buffer** const* outputs;
  Event** finished;
  Device* only_device;
};

// Returns the bytes on the device that the program's own figures leave out.
int64_t run_on(Device* device, const Run& run, List<Buffer*> arguments, Buffer** outputs) {
  const Program& program = *run.self->program;
  int64_t others = journal::occupancy(device->id).live;
  for (Buffer* argument : std::set<Buffer*>(arguments.begin(), arguments.end()))
    others -= argument->bytes_on_chip;

  List<int64_t> kept = run.options ? run.options->kept_arguments : List<int64_t>{};
  for (int64_t position : program.donated) {
    if (size_t(position) >= arguments.count) continue;
    Buffer* argument = arguments.items[position];
    if (std::find(kept.begin(), kept.end(), position) == kept.end()) {
      argument->release();
    } else {
      others += argument->bytes_on_chip;  // the program overwrites a copy
    }
  }
  for (const Shape& shape : program.signature.results)
    *outputs++ = new Buffer(shape, device->memories[shape.on_host()]);
  journal::reach(device->id, others + program.compiled.memory.hbm());
  return others;
}

void execute(Run& run) {
  auto arguments = [&](size_t i) {
    return List<Buffer*>{run.argument_count ? run.arguments[i] : nullptr, run.argument_count};
  };
  for (size_t i = 0; i < run.device_count; i++)
    for (Buffer* argument : arguments(i)) argument->require_alive();

  int64_t most = 0;
  for (size_t i = 0; i < run.device_count; i++) {
    Device* device = run.only_device ? run.only_device : run.self->devices.at(i);
    most = std::max(most, run_on(device, run, arguments(i), run.outputs[i]));
    if (run.finished) run.finished[i] = &done;
  }
  journal::execute(run.self->number, most);
}

// A framework's own cache gets the request back, so that loading it goes through the journal too.
namespace saved_field {
enum { format = 1, code, options };
}

void serve_loading() {
  struct Request : On<Client> {
    const Code* code;
    Text options;
    Executable* executable;
  };
  serve(Client_Compile, [](Request& a) {
    a.executable = load_program(string_of(a.code->format), {a.code->bytes, a.code->count},
                                string_of(a.options));
  });
  serve(Executable_Serialize, [](Get<Executable, Lent>& a) {
    const Program& program = *a.self->program;
    a.value = lend(bytes_field(saved_field::format, program.format) +
                   bytes_field(saved_field::code, program.code) +
                   bytes_field(saved_field::options, program.options));
  });
  struct Restore : On<Client> {
    Text saved;
    Executable* executable;
  };
  serve(Executable_DeserializeAndLoad, [](Restore& a) {
    Message saved({a.saved.items, a.saved.count});
    a.executable = load_program(saved.bytes(saved_field::format), saved.bytes(saved_field::code),
                                saved.bytes(saved_field::options));
  });

  for (Slot slot : {Executable_Destroy, LoadedExecutable_Destroy}) serve(slot, [](Args&) {});
  serve(LoadedExecutable_Delete, [](On<Executable>& a) { a.self->deleted = true; });
  serve(LoadedExecutable_IsDeleted, [](Get<Executable, bool>& a) { a.value = a.self->deleted; });
  serve(LoadedExecutable_GetExecutable, [](Get<Executable, Executable*>& a) { a.value = a.self; });
  serve(LoadedExecutable_Execute, [](Run& a) { execute(a); });
}

void serve_placement() {
  serve(Executable_NumReplicas, [](Get<Executable, size_t>& a) { a.value = a.self->replicas; });
  serve(Executable_NumPartitions, [](Get<Executable, size_t>& a) { a.value = a.self->partitions; });
  serve(LoadedExecutable_AddressableDevices,
        [](Get<Executable, List<Device*>>& a) { a.value = list_of(a.self->devices); });
  serve(LoadedExecutable_AddressableDeviceLogicalIds,
        [](Get<Executable, List<Executable::Role>>& a) { a.value = list_of(a.self->roles); });
  serve(LoadedExecutable_GetDeviceAssignment,
        [](Get<Executable, Lent>& a) { a.value = lend(a.self->assignment); });
}

struct MemoryKinds {
  size_t count;
  const char* const* names;
  const size_t* lengths;
};

MemoryKinds kinds_of(const ShapeLists& shapes) {
  return {shapes.kinds.size(), shapes.kinds.data(), shapes.kind_lengths.data()};
}

void serve_description() {
  serve(Executable_Name,
        [](Get<Executable, Text>& a) { a.value = text_of(a.self->program->name); });
  for (Slot slot : {Executable_Fingerprint, LoadedExecutable_Fingerprint})
    serve(slot, [](Get<Executable, Text>& a) { a.value = text_of(a.self->program->key); });
  serve(Executable_GetCompileOptions,
        [](Get<Executable, Lent>& a) { a.value = lend(a.self->program->options); });
  serve(Executable_OptimizedProgram, [](Get<Executable, Code*>& a) {
    const std::string& optimized = a.self->program->compiled.optimized;
    a.value->format = text_of("hlo_with_config");
    if (a.value->bytes) {
      optimized.copy(a.value->bytes, a.value->count);
    } else {
      a.value->count = optimized.size();
    }
  });

  serve(Executable_NumOutputs,
        [](Get<Executable, size_t>& a) { a.value = a.self->results.types.size(); });
  serve(Executable_OutputElementTypes,
        [](Get<Executable, List<int>>& a) { a.value = list_of(a.self->results.types); });
  struct Dimensions {
    size_t count;
    const int64_t* dims;
    const size_t* ranks;
  };
  serve(Executable_OutputDimensions, [](Get<Executable, Dimensions>& a) {
    const ShapeLists& results = a.self->results;
    a.value = {results.ranks.size(), results.dims.data(), results.ranks.data()};
  });
  serve(Executable_OutputMemoryKinds,
        [](Get<Executable, MemoryKinds>& a) { a.value = kinds_of(a.self->results); });
  serve(Executable_ParameterMemoryKinds,
        [](Get<Executable, MemoryKinds>& a) { a.value = kinds_of(a.self->parameters); });

  serve(Executable_SizeOfGeneratedCodeInBytes,
        [](Get<Executable, int64_t>& a) { a.value = a.self->program->compiled.memory.code; });
  serve(Executable_GetCompiledMemoryStats, [](libtpu::MemoryQuery<Executable>& a) {
    const libtpu::MemoryUse& use = a.self->program->compiled.memory;
    std::memset(&a.code, 0, a.size - sizeof(On<Executable>));
    a.code = use.code;
    a.arguments = use.arguments;
    a.outputs = use.outputs;
    a.aliased = use.aliased;
    a.temporaries = use.temporaries;
    if (a.has(a.peak)) a.peak = use.peak;
  });
}

}  // namespace

void serve_executables() {
  serve_loading();
  serve_placement();
  serve_description();
}

}  // namespace torchgate
