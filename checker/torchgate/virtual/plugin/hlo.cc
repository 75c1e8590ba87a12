// Programs as HloModuleProto: what torch_xla sends, and what the compiler returns.
#include <algorithm>
#include <set>

#include "graph.h"

namespace torchgate {
namespace {

namespace module_field {
enum { name = 1, entry_name = 2, computations = 3, signature = 4, id = 5, entry_id = 6 };
enum { aliases = 8, stacks = 17, attributes = 19 };
}  // namespace module_field
namespace computation_field {
enum { name = 1, instructions = 2, signature = 4, id = 5, root_id = 6, is_fused = 7 };
}
namespace instruction_field {
enum { name = 1, opcode = 2, shape = 3, metadata = 7, parameter = 9, target = 28, id = 35 };
enum { attributes = 68 };
}  // namespace instruction_field
namespace metadata_field {
enum { op_name = 2, file = 3, line = 4, stack = 15 };
}
namespace stacks_field {
enum { files = 1, functions = 2, places = 3, frames = 4 };
}
namespace signature_field {
enum { parameters = 1, result = 2, names = 3 };
}

// A map's entries are serialized in an order that changes from one process to the next.
std::string in_fixed_order(std::vector<std::string> fields) {
  std::sort(fields.begin(), fields.end());
  std::string out;
  for (const std::string& field : fields) out += field;
  return out;
}

std::string sorted_map(const Field& map) {
  std::vector<std::string> entries;
  for (const Field& entry : Message(map.bytes).fields) entries.emplace_back(entry.encoded);
  return bytes_field(map.id, in_fixed_order(entries));
}

class HloReader {
 public:
  explicit HloReader(Bytes bytes) {
    Message module(bytes);
    read_stacks(module.child(module_field::stacks));
    for (const Field& field : module.fields) {
      if (field.id == module_field::computations)
        graph.code += bytes_field(field.id, computation(field.bytes));
      else if (field.id == module_field::attributes)
        graph.code += sorted_map(field);
      else if (field.id != module_field::stacks)
        graph.code += field.encoded;
    }
    graph.identity = graph.code;
  }

  Graph graph;

 private:
  // The index numbers everything from 1, and lists a frame after its caller.
  void read_stacks(const Message& index) {
    auto files = index.all(stacks_field::files), functions = index.all(stacks_field::functions);
    auto places = index.all(stacks_field::places);
    for (Bytes bytes : index.all(stacks_field::frames)) {
      Message frame(bytes), place(places.at(frame.number(1) - 1));
      stacks_.push_back(graph.origins.add_frame(stacks_.at(frame.number(2)),
                                                files.at(place.number(1) - 1), place.number(3),
                                                functions.at(place.number(2) - 1)));
    }
  }

  std::string computation(Bytes bytes) {
    std::string out;
    for (const Field& field : Message(bytes).fields) {
      if (field.id == computation_field::instructions)
        out += bytes_field(field.id, instruction(Message(field.bytes)));
      else
        out += field.encoded;
    }
    return out;
  }

  std::string instruction(const Message& original) {
    std::string out;
    for (const Field& field : original.fields) {
      if (field.id == instruction_field::attributes)
        out += sorted_map(field);
      else if (field.id != instruction_field::metadata)
        out += field.encoded;
    }
    Message metadata = original.child(instruction_field::metadata);
    // A computation that was built on its own and then embedded refers to an index that is gone.
    size_t frame = metadata.number(metadata_field::stack);
    size_t stack = frame < stacks_.size() ? stacks_[frame] : 0;
    if (Bytes file = metadata.bytes(metadata_field::file); !stack && !file.empty())
      stack = graph.origins.add_frame(0, file, metadata.number(metadata_field::line), "");
    std::string name =
        graph.origins.add_instruction(metadata.bytes(metadata_field::op_name), stack);
    return out +
           bytes_field(instruction_field::metadata, bytes_field(metadata_field::op_name, name));
  }

  std::vector<size_t> stacks_{0};
};

}  // namespace

Graph read_hlo(Bytes module) { return HloReader(module).graph; }

Signature hlo_signature(Bytes module) {
  Message written = Message(module).child(module_field::signature);
  Signature signature;
  for (Bytes shape : written.all(signature_field::parameters))
    add_arrays(shape, signature.parameters);
  add_arrays(written.bytes(signature_field::result), signature.results);
  return signature;
}

std::vector<Value> hlo_values(Bytes bytes) {
  // These give another name to memory that some other instruction holds.
  static const std::set<Bytes> views = {
      "bitcast", "call", "conditional", "get-tuple-element", "tuple", "opt-barrier", "while"};
  Message module(bytes);
  std::vector<Value> values;
  for (Bytes written : module.all(module_field::computations)) {
    Message computation(written);
    if (computation.number(computation_field::is_fused)) continue;
    bool entry = computation.number(computation_field::id) == module.number(module_field::entry_id);
    for (Bytes each : computation.all(computation_field::instructions)) {
      Message instruction(each);
      Bytes opcode = instruction.bytes(instruction_field::opcode);
      bool starts = opcode.find("-start") != Bytes::npos;  // its "-done" has the same result
      if (starts || views.count(opcode) || (opcode == "parameter" && !entry)) continue;
      std::vector<Shape> arrays;
      add_arrays(instruction.bytes(instruction_field::shape), arrays);
      Bytes name = instruction.child(instruction_field::metadata).bytes(metadata_field::op_name);
      for (const Shape& array : arrays)
        if (array.layout.memory_space == 0) values.push_back({array, std::string(name)});
    }
  }
  return values;
}

std::vector<int64_t> donated_arguments(Bytes module) {
  enum { entries = 1, parameter = 2, index_in_parameter = 3 };
  std::vector<int64_t> positions;
  for (Bytes bytes : Message(module).child(module_field::aliases).all(entries)) {
    Message alias(bytes);
    // A program with very many arguments takes them as one tuple.
    std::vector<int64_t> index = alias.numbers(index_in_parameter);
    positions.push_back(index.empty() ? alias.number(parameter) : index.front());
  }
  return positions;
}

std::string stand_in(const Signature& signature) {
  const std::string name = "does_not_fit", result = tuple_proto(signature.results);
  std::string shapes = bytes_field(signature_field::result, result), body;
  int64_t id = 0;
  auto add = [&](Bytes opcode, Bytes shape, const std::string& details) {
    id++;
    body += bytes_field(computation_field::instructions,
                        bytes_field(instruction_field::name, "value." + std::to_string(id)) +
                            bytes_field(instruction_field::opcode, opcode) +
                            bytes_field(instruction_field::shape, shape) +
                            number_field(instruction_field::id, id) + details);
  };
  for (const Shape& parameter : signature.parameters) {
    shapes += bytes_field(signature_field::parameters, parameter.proto()) +
              bytes_field(signature_field::names, 'p' + std::to_string(id));
    add("parameter", parameter.proto(), number_field(instruction_field::parameter, id));
  }
  add("custom-call", result, bytes_field(instruction_field::target, name));
  body += bytes_field(computation_field::name, name) + number_field(computation_field::id, 1) +
          bytes_field(computation_field::signature, shapes) +
          number_field(computation_field::root_id, id);
  std::string module =
      bytes_field(module_field::name, name) + bytes_field(module_field::entry_name, name) +
      bytes_field(module_field::computations, body) + bytes_field(module_field::signature, shapes) +
      number_field(module_field::entry_id, 1);
  enum { entry_layout = 1, replicas = 4, partitions = 5 };
  std::string config =
      bytes_field(entry_layout, shapes) + number_field(replicas, 1) + number_field(partitions, 1);
  return bytes_field(1, module) + bytes_field(2, config);
}

std::string options_identity(Bytes options) {
  enum { build_options = 3, overrides = 7, debug_options = 3 };
  // The fields of DebugOptions whose names start with xla_dump.
  static const std::set<int> dumps = {109, 110, 111, 112, 113, 114, 115, 116, 118,
                                      131, 132, 144, 149, 151, 153, 154, 164, 182,
                                      185, 290, 381, 405, 433, 466, 495, 498, 502};
  // The fields of DebugOptions that are maps.
  static const std::set<int> maps = {357, 474, 500};
  std::string out;
  std::vector<std::string> unordered;
  for (const Field& option : Message(options).fields) {
    if (option.id == overrides) {
      unordered.emplace_back(option.encoded);
    } else if (option.id != build_options) {
      out += option.encoded;
    }
  }
  Message build = Message(options).child(build_options);
  std::string rest, debug;
  for (const Field& option : build.fields)
    if (option.id != debug_options) rest += option.encoded;
  for (const Field& option : build.child(debug_options).fields) {
    if (maps.count(option.id)) {
      unordered.emplace_back(option.encoded);
    } else if (!dumps.count(option.id)) {
      debug += option.encoded;
    }
  }
  return bytes_field(1, out) + bytes_field(2, rest) + bytes_field(3, debug) +
         in_fixed_order(unordered);
}

}  // namespace torchgate
