def get_provider_info():
    hook = {"connection-type": "pond", "hook-class-name": "etl_craft_pond.hook.PondHook"}
    return {"package-name": "etl-craft-pond", "name": "Pond", "description": "", "connection-types": [hook]}
