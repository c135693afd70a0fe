import agentcanvas_flows as acf


@acf.uses("colour", "textParse", mode="regex", pattern="red|green|blue")
def act(obs):
    print("I look for", acf.call("colour", text=obs["instruction"])["value"])
    return 0
