def act(obs, ctx):
    return "forward" if ctx.step or obs["rgb"].any() else "left"
