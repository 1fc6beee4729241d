<!-- An invented idle GPU in the format of `nvidia-smi -q -x`. The element `energy` is
     not nvidia-smi's. The tests give each copy its own UUID, bus id and minor number. -->
<nvidia_smi_log>
<driver_version>580.95.05</driver_version>
<gpu>
  <product_name>Stand-in GPU</product_name>
  <display_active>Disabled</display_active>
  <compute_mode>Default</compute_mode>
  <mig_mode><current_mig>Disabled</current_mig></mig_mode>
  <gpu_recovery_action>None</gpu_recovery_action>
  <pci>
    <pci_gpu_link_info>
      <pcie_gen><max_link_gen>5</max_link_gen><current_link_gen>4</current_link_gen></pcie_gen>
      <link_widths><max_link_width>16x</max_link_width><current_link_width>8x</current_link_width></link_widths>
    </pci_gpu_link_info>
    <replay_counter>12</replay_counter><tx_util>300 KB/s</tx_util><rx_util>500 KB/s</rx_util>
  </pci>
  <fan_speed>N/A</fan_speed>
  <performance_state>P2</performance_state>
  <clocks_event_reasons>
    <clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
    <clocks_event_reason_applications_clocks_setting>Not Active</clocks_event_reason_applications_clocks_setting>
    <clocks_event_reason_sw_power_cap>Not Active</clocks_event_reason_sw_power_cap>
    <clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
    <clocks_event_reason_hw_thermal_slowdown>Not Active</clocks_event_reason_hw_thermal_slowdown>
    <clocks_event_reason_hw_power_brake_slowdown>Not Active</clocks_event_reason_hw_power_brake_slowdown>
    <clocks_event_reason_sync_boost>Not Active</clocks_event_reason_sync_boost>
    <clocks_event_reason_sw_thermal_slowdown>Not Active</clocks_event_reason_sw_thermal_slowdown>
    <clocks_event_reason_display_clocks_setting>Not Active</clocks_event_reason_display_clocks_setting>
  </clocks_event_reasons>
  <clocks_event_reasons_counters>
    <clocks_event_reasons_counters_sw_power_cap>90500000 us</clocks_event_reasons_counters_sw_power_cap>
    <clocks_event_reasons_counters_sync_boost>1000000 us</clocks_event_reasons_counters_sync_boost>
    <clocks_event_reasons_counters_sw_therm_slowdown>2000000 us</clocks_event_reasons_counters_sw_therm_slowdown>
    <clocks_event_reasons_counters_hw_therm_slowdown>3000000 us</clocks_event_reasons_counters_hw_therm_slowdown>
    <clocks_event_reasons_counters_hw_power_brake>4000000 us</clocks_event_reasons_counters_hw_power_brake>
  </clocks_event_reasons_counters>
  <fb_memory_usage><total>81920 MiB</total><reserved>512 MiB</reserved><used>4 MiB</used><free>81404 MiB</free></fb_memory_usage>
  <bar1_memory_usage><total>65536 MiB</total><used>2 MiB</used><free>65534 MiB</free></bar1_memory_usage>
  <utilization>
    <gpu_util>0 %</gpu_util><memory_util>0 %</memory_util>
    <encoder_util>0 %</encoder_util><decoder_util>0 %</decoder_util><jpeg_util>0 %</jpeg_util><ofa_util>0 %</ofa_util>
  </utilization>
  <ecc_mode><current_ecc>Enabled</current_ecc><pending_ecc>Enabled</pending_ecc></ecc_mode>
  <ecc_errors>
    <volatile><sram_correctable>1</sram_correctable><dram_correctable>2</dram_correctable><dram_uncorrectable>0</dram_uncorrectable></volatile>
    <aggregate><sram_correctable>10</sram_correctable><dram_correctable>20</dram_correctable><dram_uncorrectable>1</dram_uncorrectable></aggregate>
  </ecc_errors>
  <remapped_rows>
    <remapped_row_corr>2</remapped_row_corr><remapped_row_unc>1</remapped_row_unc>
    <remapped_row_pending>No</remapped_row_pending><remapped_row_failure>No</remapped_row_failure>
  </remapped_rows>
  <temperature>
    <gpu_temp>35 C</gpu_temp><memory_temp>41 C</memory_temp><gpu_temp_tlimit>52 C</gpu_temp_tlimit>
    <gpu_temp_max_tlimit_threshold>-7 C</gpu_temp_max_tlimit_threshold>
    <gpu_temp_slow_tlimit_threshold>-3 C</gpu_temp_slow_tlimit_threshold>
    <gpu_temp_max_gpu_tlimit_threshold>0 C</gpu_temp_max_gpu_tlimit_threshold>
    <gpu_temp_max_mem_tlimit_threshold>1 C</gpu_temp_max_mem_tlimit_threshold>
  </temperature>
  <gpu_power_readings>
    <average_power_draw>71.25 W</average_power_draw>
    <current_power_limit>600.00 W</current_power_limit><requested_power_limit>625.00 W</requested_power_limit>
    <default_power_limit>650.00 W</default_power_limit>
    <min_power_limit>200.00 W</min_power_limit><max_power_limit>700.00 W</max_power_limit>
  </gpu_power_readings>
  <gpu_memory_power_readings><average_power_draw>30.50 W</average_power_draw></gpu_memory_power_readings>
  <clocks><graphics_clock>990 MHz</graphics_clock><sm_clock>1000 MHz</sm_clock><mem_clock>2500 MHz</mem_clock><video_clock>750 MHz</video_clock></clocks>
  <max_clocks><sm_clock>1000 MHz</sm_clock><mem_clock>2500 MHz</mem_clock></max_clocks>
  <energy>123456.789 J</energy>
</gpu>
</nvidia_smi_log>
