#include "client.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "journal.h"
#include "settings.h"

namespace torchgate {
namespace {

std::mutex notes_mutex;

const struct MemoryMethods {
  size_t size = sizeof(MemoryMethods);
  void* extensions = nullptr;
  size_t memory_size = sizeof(void*);
  void* (*get)(Memory*, const void*) = [](Memory* memory, const void* key) {
    std::lock_guard lock(notes_mutex);
    return memory->notes[key];
  };
  void (*set)(Memory*, const void*, void*, void*) = [](Memory* memory, const void* key, void* note,
                                                       void* /* destructor */) {
    std::lock_guard lock(notes_mutex);
    memory->notes[key] = note;
  };
} kMemoryMethods;

Client* create_client() {
  std::string description = setting("TOPOLOGY");
  libtpu::Topology* topology = libtpu::create_topology(description);
  auto* made = new Client{
      description, libtpu::version_of(topology), topology, std::stoll(setting("CAPACITY")), {}, {}};
  std::vector<libtpu::DeviceDescription*> descriptions = libtpu::devices_of(topology);
  for (int id = 0, shown = std::stoi(setting("DEVICES")); id < shown; id++) {
    auto* device = new Device{id, descriptions.at(id), {}};
    made->devices.push_back(device);
    for (bool on_host : {false, true}) {
      made->memories.push_back(
          new Memory{&kMemoryMethods, device, int(made->memories.size()), on_host, {}});
      device->memories.push_back(made->memories.back());
    }
  }
  return made;
}

void serve_client_queries() {
  struct Create : Args {
    void* options_and_callbacks[6];
    Client* client;
  };
  serve(Client_Create, [](Create& a) { a.client = &client(); });
  for (Slot slot : {Client_Destroy, Client_DmaMap, Client_DmaUnmap}) serve(slot, [](Args&) {});
  serve(Client_PlatformName, [](Get<Client, Text>& a) { a.value = text_of("tpu"); });
  serve(Client_PlatformVersion, [](Get<Client, Text>& a) { a.value = text_of(a.self->version); });
  serve(Client_TopologyDescription,
        [](Get<Client, libtpu::Topology*>& a) { a.value = a.self->topology; });
  serve(Client_AddressableMemories,
        [](Get<Client, List<Memory*>>& a) { a.value = list_of(a.self->memories); });

  // This process stands for all of the slice's hosts.
  for (Slot slot : {Client_ProcessIndex, DeviceDescription_ProcessIndex})
    serve(slot, [](Get<void, int>& a) { a.value = 0; });
  for (Slot slot : {Client_Devices, Client_AddressableDevices})
    serve(slot, [](Get<Client, List<Device*>>& a) { a.value = list_of(a.self->devices); });

  struct Lookup : On<Client> {
    int id;
    Device* device;
  };
  for (Slot slot : {Client_LookupDevice, Client_LookupAddressableDevice})
    serve(slot, [](Lookup& a) { a.device = a.self->device(a.id); });

  struct Assign : On<Client> {
    int replicas, partitions;
    size_t count;
    int* ids;
  };
  serve(Client_DefaultDeviceAssignment, [](Assign& a) { std::iota(a.ids, a.ids + a.count, 0); });
}

void serve_devices() {
  serve(Device_GetDescription,
        [](Get<Device, libtpu::DeviceDescription*>& a) { a.value = a.self->description; });
  serve(Device_IsAddressable, [](Get<Device, bool>& a) { a.value = true; });
  serve(Device_LocalHardwareId, [](Get<Device, int>& a) { a.value = a.self->id; });
  serve(Device_DefaultMemory, [](Get<Device, Memory*>& a) { a.value = a.self->memories.front(); });
  serve(Device_AddressableMemories,
        [](Get<Device, List<Memory*>>& a) { a.value = list_of(a.self->memories); });

  serve(Device_GetAttributes, [](Get<Device, Lent>& a) {
    struct : On<libtpu::DeviceDescription> {
      size_t count;
      const char* attributes;
    } query{};
    query.size = sizeof query;
    query.self = a.self->description;
    libtpu::call(DeviceDescription_Attributes, query);
    a.value = {{query.attributes, query.count}, nullptr, [](void*) {}};
  });

  struct Figure {
    int64_t value;
    bool known;
  };
  struct Statistics : On<Device> {
    int64_t in_use;
    Figure peak, allocations, largest, limit, reserved, peak_reserved, unused[4], peak_allocated;
  };
  serve(Device_MemoryStats, [](Statistics& a) {
    // Figures that are not set below are thereby marked as unknown.
    std::memset(&a.in_use, 0, a.size - sizeof(On<Device>));
    journal::Occupancy occupancy = journal::occupancy(a.self->id);
    a.in_use = occupancy.live;
    a.peak = {occupancy.peak, true};
    a.limit = {client().capacity, true};
    a.reserved = a.peak_reserved = {0, true};
    if (a.has(a.peak_allocated)) a.peak_allocated = a.peak;
  });
  serve(Device_ClearMemoryStats, [](On<Device>& a) { journal::reset_peak(a.self->id); });
}

void serve_memories() {
  serve(Memory_Id, [](Get<Memory, int>& a) { a.value = a.self->id; });
  serve(Memory_Kind_Id, [](Get<Memory, int>& a) { a.value = a.self->on_host; });
  for (Slot slot : {Memory_Kind, Memory_DebugString, Memory_ToString})
    serve(slot, [](Get<Memory, Text>& a) { a.value = text_of(memory_kind(a.self->on_host)); });
  serve(Memory_AddressableByDevices,
        [](Get<Memory, List<Device*>>& a) { a.value = {&a.self->device, 1}; });
}

}  // namespace

Client& client() {
  static Client* only = create_client();
  return *only;
}

Device* Client::device(int64_t id) const {
  if (id < 0 || size_t(id) >= devices.size())
    throw Failure{kInvalidArgument, "the virtual TPU has no device " + std::to_string(id)};
  return devices[id];
}

Shape Client::lay_out(const ElementType& type, List<int64_t> dims) const {
  Layout layout = type.bytes ? libtpu::default_layout(topology, type, dims) : Layout{};
  return {&type, {dims.begin(), dims.end()}, layout};
}

void serve_client() {
  serve_client_queries();
  serve_devices();
  serve_memories();
}

}  // namespace torchgate
