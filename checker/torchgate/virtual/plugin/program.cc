#include "program.h"

#include <algorithm>
#include <atomic>
#include <sstream>

#include "cache.h"
#include "client.h"
#include "settings.h"
#include "sha256.h"

namespace torchgate {
namespace {

constexpr size_t kLargestKept = 20;

// After a program that no chip holds, results have lost their sharding. Later graphs are then not
// the real job's, and would take very long to compile.
std::atomic<bool> broke_down = false;

namespace entry_field {
enum { basis = 1, optimized, memory, overflow };
}

std::string flags_without_dumps() {
  std::istringstream flags(libtpu::flags());
  std::string kept;
  for (std::string flag; flags >> flag;)
    if (flag.rfind("--xla_dump_", 0) != 0) kept += flag + ' ';
  return kept;
}

std::string key_of(const Program& program, const Graph& graph) {
  std::string parts;
  // TORCHGATE_SOURCES is a digest of these files, which decide what an entry holds.
  for (const std::string& part :
       {std::string(TORCHGATE_SOURCES), client().version, client().description,
        flags_without_dumps(), options_identity(program.options), program.format,
        sha256(graph.identity)})
    parts += bytes_field(1, part);
  return sha256(parts);
}

// Running out of the small memories on the core is a kernel's mistake, and stays an error.
bool is_overflow(const Failure& failure) {
  auto says = [&](const char* words) { return failure.message.find(words) != std::string::npos; };
  if (failure.status == kResourceExhausted)
    return says("memory space hbm") || says("memory on HBM") || says("space=hbm");
  // An array too large to address trips a check before the compiler has added up the memory.
  return says("allocation_size_words <=") && says("hbm");
}

// No option lifts the compiler's limit. Compiling for a chip with more memory still tells how the
// outputs are sharded and which arguments they replace, so the next step gets the right graph.
bool compile_for_larger_chip(Program& program, const Graph& graph) {
  static const std::string& description = *new std::string(setting("LARGER_TOPOLOGY"));
  if (description.empty()) return false;
  try {
    static libtpu::Topology* topology = libtpu::create_topology(description);
    program.compiled = libtpu::compile(topology, program.format, graph.code, program.options);
    return true;
  } catch (const Failure&) {
    return false;
  }
}

void use_stand_in(Program& program, const Graph& graph) {
  program.basis = Basis::kSignature;
  auto signature = program.format == "hlo" ? hlo_signature : mlir_signature;
  program.compiled = {stand_in(signature(graph.code)), {}};
}

void run_compiler(Program& program, const Graph& graph) {
  try {
    program.compiled =
        libtpu::compile(client().topology, program.format, graph.code, program.options);
    program.basis = Basis::kChip;
    return;
  } catch (const Failure& failure) {
    if (!is_overflow(failure)) throw;
    program.overflow = failure.message;
  }
  program.basis = Basis::kLargerChip;
  if (!compile_for_larger_chip(program, graph)) use_stand_in(program, graph);
}

std::string entry_of(const Program& program) {
  const libtpu::MemoryUse& use = program.compiled.memory;
  std::string out = number_field(entry_field::basis, int(program.basis));
  for (int64_t bytes :
       {use.code, use.arguments, use.outputs, use.aliased, use.temporaries, use.peak})
    out += number_field(entry_field::memory, bytes);
  return out + bytes_field(entry_field::overflow, program.overflow) +
         bytes_field(entry_field::optimized, program.compiled.optimized);
}

void restore(Program& program, const Message& entry) {
  std::vector<int64_t> use = entry.numbers(entry_field::memory);
  program.basis = Basis(entry.number(entry_field::basis));
  program.overflow = entry.bytes(entry_field::overflow);
  program.compiled = {std::string(entry.bytes(entry_field::optimized)),
                      {use.at(0), use.at(1), use.at(2), use.at(3), use.at(4), use.at(5)}};
}

std::vector<Value> largest_values(const Program& program, const Graph& graph) {
  auto of_input = program.format == "hlo" ? hlo_values : mlir_values;
  std::vector<Value> values = program.basis == Basis::kSignature
                                  ? of_input(graph.code)
                                  : hlo_values(module_of(program.compiled.optimized));
  std::stable_sort(values.begin(), values.end(), [](const Value& a, const Value& b) {
    return a.shape.padded_bytes() > b.shape.padded_bytes();
  });
  values.resize(std::min(values.size(), kLargestKept));
  return values;
}

}  // namespace

std::unique_ptr<Program> compile_program(Bytes format, Bytes code, Bytes options) {
  if (format != "hlo" && format != "mlir")
    throw Failure{kUnimplemented, "the virtual TPU cannot read programs as " + std::string(format)};
  Graph graph = format == "hlo" ? read_hlo(code) : read_mlir(code);
  auto program = std::make_unique<Program>();
  program->format = format;
  program->code = code;
  program->options = options;
  program->key = key_of(*program, graph);
  program->origins = graph.origins.json();

  CacheEntry entry(setting("CACHE"), program->key);
  if (std::optional<std::string> saved = entry.read()) {
    program->cached = true;
    restore(*program, Message(*saved));
  } else if (broke_down || !variable("TORCHGATE_TPU_STAND_IN").empty()) {
    use_stand_in(*program, graph);
  } else {
    run_compiler(*program, graph);
    entry.write(entry_of(*program));
  }
  if (program->basis == Basis::kSignature && !program->overflow.empty()) broke_down = true;

  Bytes module = module_of(program->compiled.optimized);
  program->name = Message(module).bytes(1);
  program->signature = hlo_signature(module);
  program->donated = donated_arguments(module);
  program->largest = largest_values(*program, graph);
  if (program->basis == Basis::kSignature)
    for (auto* shapes : {&program->signature.parameters, &program->signature.results})
      for (Shape& shape : *shapes) shape = client().lay_out(*shape.type, list_of(shape.dims));
  return program;
}

}  // namespace torchgate
