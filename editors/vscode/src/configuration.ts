// Completes a launch configuration before the adapter sees it.
import type * as vscode from "vscode";
import { isSet } from "./command";
import { guessConfiguration } from "./guess";
import { pickProcess } from "./picker";

export const configurationProvider: vscode.DebugConfigurationProvider = {
  async resolveDebugConfiguration(_folder, configuration) {
    if (configuration.request) return configuration;
    const guess = await guessConfiguration();
    return guess && { ...configuration, ...guess };
  },

  async resolveDebugConfigurationWithSubstitutedVariables(_folder, configuration) {
    const { request, processId, pid, core, ssh, connect } = configuration;
    if (isSet(ssh) || isSet(connect)) configuration.remote = true;
    if (request !== "attach" || [processId, pid, core].some((value) => isSet(value) && value !== "")) return configuration;
    const picked = await pickProcess(configuration);
    return picked ? { ...configuration, processId: picked } : undefined;
  },
};
