<?xml version="1.0" encoding="UTF-8" standalone="no"?>
<launchConfiguration type="org.eclipse.lsp4e.debug.launchType">
    <stringAttribute key="org.eclipse.lsp4e.debug.model.ATTR_DSP_MODE" value="launch server"/>
    <stringAttribute key="org.eclipse.lsp4e.debug.model.ATTR_DSP_CMD" value="cudap"/>
    <listAttribute key="org.eclipse.lsp4e.debug.model.ATTR_DSP_ARGS">
        <listEntry value="dap"/>
    </listAttribute>
    <booleanAttribute key="org.eclipse.lsp4e.debug.model.ATTR_DSP_MONITOR_ADAPTER" value="false"/>
    <stringAttribute key="org.eclipse.lsp4e.debug.model.ATTR_DSP_PARAM" value="{&quot;type&quot;: &quot;cudap&quot;, &quot;request&quot;: &quot;launch&quot;, &quot;program&quot;: &quot;${project_loc}/build/app&quot;, &quot;args&quot;: [], &quot;cwd&quot;: &quot;${project_loc}&quot;}"/>
</launchConfiguration>
