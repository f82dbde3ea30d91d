sources: sources
joints: joints
