<?xml version="1.0" encoding="UTF-8"?>
<!-- The best transport that we found for the plain baseline's tensors of 11 MB. -->
<dds xmlns="http://www.eprosima.com">
  <profiles>
    <transport_descriptors>
      <transport_descriptor>
        <transport_id>large</transport_id>
        <type>SHM</type>
        <segment_size>67108864</segment_size>
      </transport_descriptor>
    </transport_descriptors>
    <participant profile_name="large" is_default_profile="true">
      <rtps><userTransports><transport_id>large</transport_id></userTransports></rtps>
    </participant>
  </profiles>
</dds>
