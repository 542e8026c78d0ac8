<?xml version="1.0"?>
<!-- By default one image fills the shared memory, and what is lost behind it is sent again only after 3 s. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>memory</transport_id>
      <type>SHM</type>
      <segment_size>12000000</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="participant" is_default_profile="true">
    <rtps>
      <userTransports><transport_id>memory</transport_id><transport_id>udp</transport_id></userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
  <data_writer profile_name="writer" is_default_profile="true">
    <times><heartbeat_period><sec>0</sec><nanosec>100000000</nanosec></heartbeat_period></times>
  </data_writer>
</profiles>
