// The client, and the slice's chips with their memories.
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "tpu.h"

struct PJRT_DeviceDescription {
  int id;
  int process;
  int64_t coordinates[3];
  std::string text;
  PJRT_NamedValue attributes[3];
};

struct PJRT_Memory {
  PJRT_Device* device;
};

struct PJRT_Device {
  PJRT_DeviceDescription description;
  PJRT_Memory* memory;
};

struct PJRT_Client {
  std::vector<PJRT_Device*> devices, addressable;
  std::vector<PJRT_Memory*> memories;
  std::string kind;
  int64_t slices, capacity;
};

namespace {

PJRT_Client& client = *new PJRT_Client;

#define TEXT(field, value) a->field = value; a->field##_size = strlen(a->field)

PJRT_NamedValue attribute(const char* name, PJRT_NamedValue_Type type, size_t size) {
  PJRT_NamedValue value{PJRT_NamedValue_STRUCT_SIZE, nullptr, name, strlen(name), type};
  value.value_size = size;
  return value;
}

void add_device(int64_t x, int64_t y, int64_t z, int64_t slice, bool one_process) {
  int id = client.devices.size();
  auto device = new PJRT_Device{{id, one_process ? 0 : id, {x, y, z}, "TPU_" + std::to_string(id)}};
  device->memory = new PJRT_Memory{device};
  PJRT_NamedValue* attributes = device->description.attributes;
  attributes[0] = attribute("coords", PJRT_NamedValue_kInt64List, 3);
  attributes[0].int64_array_value = device->description.coordinates;
  attributes[1] = attribute("core_on_chip", PJRT_NamedValue_kInt64, 1);
  attributes[1].int64_value = 0;
  attributes[2] = attribute("slice_index", PJRT_NamedValue_kInt64, 1);
  attributes[2].int64_value = slice;
  client.devices.push_back(device);
  if (device->description.process == 0) {
    client.addressable.push_back(device);
    client.memories.push_back(device->memory);
  }
}

// As on a TPU host, TPU_VISIBLE_CHIPS says that each chip has a process of its own.
PJRT_Error* create(PJRT_Client_Create_Args* a) {
  const char* described = getenv("TORCHGATE_TPU");
  std::istringstream fields(described ? described : "");
  int64_t sides[3];
  fields >> sides[0] >> sides[1] >> sides[2] >> client.slices >> client.capacity >> std::ws;
  if (!getline(fields, client.kind))
    return new PJRT_Error{PJRT_Error_Code_FAILED_PRECONDITION, "TORCHGATE_TPU names no slice"};
  const char* visible = getenv("TPU_VISIBLE_CHIPS");
  bool one_process = !visible || !*visible || strchr(visible, ',');
  const char* processes = getenv("TPU_PROCESS_BOUNDS");
  if (!one_process && processes && !strcmp(processes, "1,1,1"))
    sides[0] = sides[1] = sides[2] = client.slices = 1;
  for (int64_t slice = 0; slice < client.slices; slice++)
    for (int64_t z = 0; z < sides[2]; z++)
      for (int64_t y = 0; y < sides[1]; y++)
        for (int64_t x = 0; x < sides[0]; x++) add_device(x, y, z, slice, one_process);
  a->client = &client;
  return nullptr;
}

PJRT_Error* look_up(const std::vector<PJRT_Device*>& devices, size_t index, PJRT_Device** found) {
  if (index >= devices.size()) return new PJRT_Error{PJRT_Error_Code_NOT_FOUND, "no such chip"};
  *found = devices[index];
  return nullptr;
}

}  // namespace

const std::vector<PJRT_Device*>& addressable_devices() { return client.addressable; }
PJRT_Device* device_of(PJRT_Memory* memory) { return memory->device; }
PJRT_Memory* memory_of(PJRT_Device* device) { return device->memory; }

void implement_client() {
  api.PJRT_Client_Create = create;
  IMPLEMENT(Client_Destroy);
  IMPLEMENT(Client_PlatformName, TEXT(platform_name, "tpu"));
  IMPLEMENT(Client_PlatformVersion, TEXT(platform_version, "torchgate's virtual TPU"));
  IMPLEMENT(Client_ProcessIndex, a->process_index = 0);
  IMPLEMENT(Client_Devices, a->devices = client.devices.data(); a->num_devices = client.devices.size());
  IMPLEMENT(Client_AddressableDevices,
            a->addressable_devices = client.addressable.data();
            a->num_addressable_devices = client.addressable.size());
  IMPLEMENT(Client_AddressableMemories,
            a->addressable_memories = client.memories.data();
            a->num_addressable_memories = client.memories.size());
  IMPLEMENT(Client_LookupDevice, return look_up(client.devices, a->id, &a->device));
  IMPLEMENT(Client_LookupAddressableDevice,
            return look_up(client.addressable, a->local_hardware_id, &a->addressable_device));

  IMPLEMENT(DeviceDescription_Id, a->id = a->device_description->id);
  IMPLEMENT(DeviceDescription_ProcessIndex, a->process_index = a->device_description->process);
  IMPLEMENT(DeviceDescription_Attributes,
            a->attributes = a->device_description->attributes;
            a->num_attributes = client.slices > 1 ? 3 : 2);
  IMPLEMENT(DeviceDescription_Kind, TEXT(device_kind, client.kind.c_str()));
  IMPLEMENT(DeviceDescription_DebugString, TEXT(debug_string, a->device_description->text.c_str()));
  IMPLEMENT(DeviceDescription_ToString, TEXT(to_string, a->device_description->text.c_str()));

  IMPLEMENT(Device_GetDescription, a->device_description = &a->device->description);
  IMPLEMENT(Device_IsAddressable, a->is_addressable = a->device->description.process == 0);
  IMPLEMENT(Device_LocalHardwareId, a->local_hardware_id = a->device->description.id);
  IMPLEMENT(Device_AddressableMemories, a->memories = &a->device->memory; a->num_memories = 1);
  IMPLEMENT(Device_DefaultMemory, a->memory = a->device->memory);
  IMPLEMENT(Device_MemoryStats,
            a->bytes_in_use = a->peak_bytes_in_use = bytes_in_use();
            a->bytes_limit = client.capacity;
            a->bytes_limit_is_set = a->peak_bytes_in_use_is_set = true;
            a->num_allocs_is_set = a->largest_alloc_size_is_set = a->bytes_reserved_is_set = false;
            a->peak_bytes_reserved_is_set = a->bytes_reservable_limit_is_set = false;
            a->largest_free_block_bytes_is_set = false;
            a->pool_bytes_is_set = a->peak_pool_bytes_is_set = false);

  IMPLEMENT(Memory_Id, a->id = a->memory->device->description.id);
  IMPLEMENT(Memory_Kind, TEXT(kind, "device"));
  IMPLEMENT(Memory_Kind_Id, a->kind_id = 0);
  IMPLEMENT(Memory_DebugString, TEXT(debug_string, "HBM"));
  IMPLEMENT(Memory_ToString, TEXT(to_string, "HBM"));
  IMPLEMENT(Memory_AddressableByDevices, a->devices = &a->memory->device; a->num_devices = 1);
}
