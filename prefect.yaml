# prefect work-pool create gpu --type process
# prefect --no-prompt deploy --all
#
# Runs start in the folder that they were deployed from, and so use its workspace/ and outputs/.
# `agentcanvas deploy` does all this, and deploys the workspace's graphs too.
name: agentcanvas-flows
build:
  - prefect.deployments.steps.run_shell_script:
      id: here
      script: pwd
      stream_output: false
push: []
pull: []

definitions:
  pool: &pool
    name: gpu
    job_variables:
      working_dir: "{{ here.stdout }}"

deployments:
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.babyai_bot
    parameters: {graph_name: babyai_bot}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.babyai_llm
    parameters: {graph_name: babyai_llm}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.explore_eqa_demo
    parameters: {graph_name: explore_eqa_demo}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.explore_eqa_hmeqa
    parameters: {graph_name: explore_eqa_hmeqa}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.explore_eqa_open
    parameters: {graph_name: explore_eqa_open}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.habitat_random
    parameters: {graph_name: habitat_random}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.habitat_shortest_path
    parameters: {graph_name: habitat_shortest_path}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.habitat_vlm_navigator
    parameters: {graph_name: habitat_vlm_navigator}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.metaworld_expert
    parameters: {graph_name: metaworld_expert}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.mp3d_random
    parameters: {graph_name: mp3d_random}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.mp3d_shortest_path
    parameters: {graph_name: mp3d_shortest_path}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.mp3d_text_agent
    parameters: {graph_name: mp3d_text_agent}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.objnav_frontier
    parameters: {graph_name: objnav_frontier}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.objnav_random
    parameters: {graph_name: objnav_random}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.objnav_shortest_path
    parameters: {graph_name: objnav_shortest_path}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.openeqa_blind
    parameters: {graph_name: openeqa_blind}
    work_pool: *pool
  - name: eval
    entrypoint: agentcanvas_flows.flows.deployed.openeqa_frames
    parameters: {graph_name: openeqa_frames}
    work_pool: *pool
