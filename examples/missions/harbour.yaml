# A made-up patrol over level ground: wingline mission examples/missions/harbour.yaml -o flight
drones: 5
formation: vee
spacing_m: 20
speed_mps: 8
endurance_min: 20
ground_elevation_m: 12

pads: # One pad starts a row of them.
  - {latitude_deg: 54.0000, longitude_deg: 10.0000, elevation_m: 12}

route:
  - {latitude_deg: 54.0010, longitude_deg: 10.0010, altitude_m: 45, altitude_frame: home}
  - {latitude_deg: 54.0060, longitude_deg: 10.0010, altitude_m: 45, altitude_frame: home}
  - {latitude_deg: 54.0060, longitude_deg: 10.0130, altitude_m: 60, altitude_frame: home, hold_s: 10}
  - {latitude_deg: 54.0015, longitude_deg: 10.0130, altitude_m: 45, altitude_frame: home}

obstacles:
  - name: radio mast # With no height, it blocks at every height.
    center: {latitude_deg: 54.0035, longitude_deg: 10.0011}
    radius_m: 15
  - name: grain silo
    center: {latitude_deg: 54.0063, longitude_deg: 10.0070}
    radius_m: 20
    height_m: 70

fences:
  - name: fuel depot
    keep_in: false
    corners:
      - {latitude_deg: 54.0000, longitude_deg: 10.0050}
      - {latitude_deg: 54.0020, longitude_deg: 10.0050}
      - {latitude_deg: 54.0020, longitude_deg: 10.0080}
      - {latitude_deg: 54.0000, longitude_deg: 10.0080}
